// Every piece of text enters the document here, as a text node, and so is never read as markup.

function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

// Nodes that have not changed are left alone, with the reader's selection or open menu.
function fill(id, ...children) {
  const slot = document.getElementById(id);
  const fresh = slot.cloneNode();
  fresh.append(...children.flat(Infinity).filter(Boolean));
  if (!fresh.isEqualNode(slot)) slot.replaceChildren(...fresh.childNodes);
}

// Hides the card of a feature that is not in use, and returns whether it is.
function showCard(id, inUse) {
  document.getElementById(id).closest("section").hidden = !inUse;
  return inUse;
}

const dash = (reason) => Object.assign(element("span.dash", "–"), { title: reason });
const empty = (reason) => element("div.empty", reason);
const link = (href, text) => Object.assign(element("a", text), { href });
const withCode = (text) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? element("code", part) : part));
const note = (...children) => element("p.note", children);

function figure(name, text, { detail, reason, tone = "" }) {
  return element(
    "div",
    element("div.name", name),
    element(`div.value.${tone}`, text ?? dash(reason)),
    element("div.note", text === undefined ? reason : detail),
  );
}

// A touch screen has no hover, so the reasons for a card's dashes are also listed under its tables.
function explainDashes() {
  for (const holder of document.querySelectorAll(".scroll")) {
    const reasons = new Set([...holder.querySelectorAll("td .dash")].map(({ title }) => title));
    const id = `${holder.id}-dashes`;
    if (!document.getElementById(id)) holder.after(Object.assign(element("div"), { id }));
    fill(id, reasons.size > 0 && note(`A dash means: ${[...reasons].join("; or ")}.`));
  }
}

function bar(share) {
  const filled = element("div");
  filled.style.width = `${100 * Math.min(Math.max(share, 0), 1)}%`;
  return element("div.bar", element("div", filled), element("span", percent(share)));
}

function table(headings, rows) {
  const row = (tag, cells) =>
    element(
      "tr",
      cells.map((cell) => element(tag, cell)),
    );
  return element(
    "table",
    element("thead", row("th", headings)),
    element(
      "tbody",
      rows.map((cells) => row("td", cells)),
    ),
  );
}
