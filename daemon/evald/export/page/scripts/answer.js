// Is this monitor normal and, if not, what is wrong and what comes next?

// `rank` orders the overview, from the worst.
function stateOf({ notices: [worst], emptiness, is_learning: isLearning }) {
  if (worst?.tone === "bad") return { ...worst, rank: 0 };
  if (emptiness) {
    const wouldAlert = worst || emptiness.would_alert;
    return { ...emptiness, tone: wouldAlert ? "warn" : "plain", rank: wouldAlert ? 1 : 2 };
  }
  if (worst) return { ...worst, rank: 1 };
  if (isLearning) {
    return {
      tone: "plain",
      title: "Too early to say",
      detail: "Nothing would alert, but the usual cost is not known yet.",
      rank: 3,
    };
  }
  return { tone: "good", title: "Normal", detail: "Nothing would alert.", rank: 4 };
}

function describeCosts({ costs, usual, budget }) {
  if (!costs.length) return "";
  const each = costs.map(
    ({ window, value, is_estimated: isEstimated }) =>
      `${isEstimated ? "an estimated " : ""}${amount(value)} over ${window}`,
  );
  const against = [
    usual !== null && `the usual is ${amount(usual)}`,
    budget !== null && `the budget is ${amount(budget)}`,
  ].filter(Boolean);
  return `A served event costs ${each.join(" and ")}${against.length ? `; ${against.join(" and ")}` : ""}.`;
}

// Returns the notices that it has left unsaid.
function drawAnswer(view, incidents = []) {
  const { tone, title, detail, step, alert } = stateOf(view);
  const open = incidents.find(({ end }) => end === null);
  document.getElementById("answer").className = `full ${tone}`;
  // Only the title is announced: the figures under it change at every refresh.
  fill("answer-title", title);
  fill(
    "answer-detail",
    element("p", detail),
    step &&
      element(
        "p",
        element("strong", "Next: "),
        withCode(step),
        element("span.note", ` Runbook: ${alert}`),
      ),
    element(
      "p.aside",
      [describeCosts(view), !open && describeLastIncident(incidents)].filter(Boolean).join(" "),
      open && [" ", link(incidentAddress(open), "Show this incident and its errors")],
    ),
    !view.emptiness &&
      !view.hasPairs &&
      element(
        "p.aside",
        `Version ${view.version} has no labelled pairs in the window ${view.window}.`,
      ),
  );
  return view.notices.slice(alert ? 1 : 0);
}
