// What the reader must know before trusting the numbers. Each notice is [tone, title, detail].

function drawNotices(notices) {
  const draw = ([tone, title, detail]) =>
    element(`p.${tone}`, element("strong", title), element("span", detail));
  fill("notices", notices.filter(Boolean).map(draw));
}

function serviceNotices(problems, isReachable) {
  return [
    !isReachable && [
      "bad",
      "No answer",
      "evald cannot be reached. These are the last numbers that it gave.",
    ],
    ...problems.map((problem) => ["bad", "Not ready", problem]),
  ];
}

function lagNotice({ report, time }) {
  const lag = Date.now() / 1000 - time;
  const isBehind = time !== null && lag > report.lag_limit_seconds;
  return isBehind && ["warn", "Behind", `These numbers are those of ${duration(lag)} ago.`];
}

const MISREADINGS = {
  inverted: "run against its decisions. Check positive and the order of classes.",
  confidence: "seem to be the confidence in the class that won. If so, list them as confidence.",
  class_order: "fit the labels only in sorted order. If so, put classes in that order.",
};

function monitorNotices({ report, overall, window }) {
  const flagged = (map) => entries(map).filter(([, value]) => value !== 0);
  const observed = overall.window_observed_ratio;
  return [
    report.cost_spike === 1 && ["bad", "Cost spike", describeSpike(report, "cost_spike")],
    report.cost_rise === 1 && ["warn", "Cost rising", describeSpike(report, "cost_rise")],
    report.decision_shift === 1 && ["bad", "Decisions shifted", describeShift(report)],
    ...flagged(report.score_drift).map(([version]) => [
      "warn",
      "Scores drifted",
      `Those of ${version} over the last day are unlike its past.`,
    ]),
    report.no_id_matched === 1 && [
      "warn",
      "No id has matched",
      "Outcomes are coming, and none has found a prediction yet.",
    ],
    report.ids_reused === 1 && [
      "bad",
      "Ids are reused",
      "Labels would judge the wrong predictions, so figures are withheld. Give the id parts, or set join: latest.",
    ],
    ...entries(report.versions).flatMap(([version, { windows }]) =>
      flagged(windows[window]?.scores_contradicted).map(([reason]) => [
        "warn",
        "Scores withheld",
        `Those of ${version} ${MISREADINGS[reason]}`,
      ]),
    ),
    report.labels_one_sided === 1 && [
      "warn",
      "One class only",
      "If only bad cases are reported, these numbers mislead: set default_label.",
    ],
    ...flagged(report.decision_unlabelled).map(([decision]) => [
      "warn",
      "No labels",
      `The decision ${decision} never gets a label. If it hides the truth, list it in unobserved.`,
    ]),
    report.orphan_ratio > report.orphan_ratio_limit && [
      "warn",
      "Ids do not match",
      `${percent(report.orphan_ratio)} of recent outcomes found no prediction.`,
    ],
    ...flagged(report.drift).map(([signal, direction]) => [
      "warn",
      "Drift",
      `A lasting ${direction > 0 ? "rise" : "fall"} in ${signal.replaceAll("_", " ")}.`,
    ]),
    ...flagged(report.learning).map(([detector]) => [
      "plain",
      "Still learning",
      describeLearning(report, detector),
    ]),
    observed < 0.98 && [
      "plain",
      "Incomplete window",
      `${percent(observed)} of ${window} has been seen since ${report.data_gaps_total ? "a gap in the data" : "the start"}.`,
    ],
  ];
}
