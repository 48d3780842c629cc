// Keeps the content fresh and the selection in the address, and draws.

const REFRESH_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 10000;

// Keys are users' text, so a class called `constructor` must find nothing inherited.
const parse = (json) =>
  JSON.parse(json, (_, value) =>
    value && typeof value === "object" && !Array.isArray(value)
      ? Object.setPrototypeOf(value, null)
      : value,
  );

let content = parse(document.getElementById("content").textContent);
const isLive = content.live;
let isReachable = true;
let shown;
let [refreshesBegun, refreshDrawn] = [0, 0];

const chosen = () => new URLSearchParams(location.hash.slice(1));

function chooseView({ monitors }) {
  const choice = chosen();
  const monitor = monitors.find(({ name }) => name === choice.get("monitor")) ?? monitors[0];
  const before = shown?.name === monitor.name ? shown : undefined;
  const windows = monitor.setup.windows.map(({ name }) => name);
  const hasPairs = (window) =>
    new View(monitor, "", window).allVersions.some(({ own }) => own.pairs);
  const window = [
    choice.get("window"),
    before?.window,
    !isLive && "all",
    windows.find(hasPairs),
    windows[0],
  ].find((name) => windows.includes(name));
  const version = choice.get("version") ?? busiest(new View(monitor, "", window), before?.version);
  return new View(monitor, version, window);
}

// The one on show counts double, so that an even split of traffic does not flip the page.
function busiest(view, incumbent) {
  const traffic = ({ own, version }) => (own.pairs ?? 0) * (version === incumbent ? 2 : 1);
  const ranked = view.allVersions.sort(
    (a, b) => a.isShadow - b.isShadow || traffic(b) - traffic(a),
  );
  return ranked[0]?.version ?? "";
}

function drawSelector(id, names, selected) {
  const options = [...new Set([...names, selected])];
  fill(
    id,
    options.map((name) => new Option(name || "none yet", name)),
  );
  document.getElementById(id).value = selected;
}

function drawStatus(view) {
  const clock = view.time === null ? "" : `${instant(view.time)} UTC`;
  const tone = isReachable && !content.problems.length ? "good" : "bad";
  const state = isLive ? (isReachable ? "Live" : "Stale") : "Saved";
  fill("status", isLive && element(`span.dot.${tone}`), [state, clock].filter(Boolean).join(" · "));
}

function draw() {
  if (!content.monitors.length) return drawNotices(serviceNotices(content.problems, isReachable));
  const view = (shown = chooseView(content));
  const charts = content.charts?.[view.name];
  const periods = charts && timed(charts.versions[view.version]);
  document.title = `${view.name} · evald`;
  drawSelector("monitor", content.names, view.name);
  drawSelector(
    "version",
    view.allVersions.map(({ version }) => version),
    view.version,
  );
  drawSelector(
    "window",
    view.setup.windows.map(({ name }) => name),
    view.window,
  );
  drawStatus(view);
  drawNotices([
    ...serviceNotices(content.problems, isReachable),
    isLive && lagNotice(view),
    ...monitorNotices(view),
  ]);
  drawCost(view, periods, timed(charts?.served));
  drawSpike(view);
  drawQuality(view, periods);
  drawAdvice(view);
  drawFeed(view);
}

async function fetchJson(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
  if (!response.ok) throw new Error(response.statusText);
  return parse(await response.text());
}

async function fetchCharts(view) {
  const read = async (version) => (await fetchJson(historyAddress(view, version))).periods;
  const isKnown = view.version in view.report.versions;
  const [own, served] = await Promise.all([
    isKnown ? read(view.version) : [],
    servesSeveral(view) ? read("") : [],
  ]);
  return { [view.name]: { served, versions: { __proto__: null, [view.version]: own } } };
}

// Of refreshes that overlap, an older never replaces a newer. The figures can do without the charts.
async function refresh() {
  const number = ++refreshesBegun;
  let fresh;
  try {
    const query = new URLSearchParams({ monitor: chosen().get("monitor") ?? "" });
    fresh = await fetchJson(`page.json?${query}`);
    if (fresh.monitors.length) fresh.charts = await fetchCharts(chooseView(fresh));
  } catch {
    // What is missing is said on the page.
  }
  if (number < refreshDrawn) return;
  refreshDrawn = number;
  [content, isReachable] = [fresh ?? content, fresh !== undefined];
  draw();
}

async function keepFresh() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(keepFresh, REFRESH_MILLISECONDS);
  }
}

for (const id of ["monitor", "version", "window"]) {
  document.getElementById(id).addEventListener("change", ({ target }) => {
    const choice = id === "monitor" ? new URLSearchParams() : chosen();
    choice.set(id, target.value);
    location.hash = choice;
  });
}
addEventListener("hashchange", isLive ? refresh : draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
if (isLive) keepFresh();
