// What to do about the cost: which threshold, which version, and where to look.

const SLICES_LISTED = 12;

function drawAdvice(view) {
  drawThreshold(view);
  drawVersions(view);
  drawSlices(view);
}

function drawThreshold(view) {
  const { own, report, setup } = view;
  if (!showCard("threshold-chart", setup.positive !== null)) return;
  fill("threshold-advice", own.best_threshold !== undefined && note(thresholdAdvice(own)));
  const costs = curve(own.threshold_cost);
  if (!costs.length) return drawNoChart("threshold-chart", view.whyNoProbabilities("thresholds"));
  const [least, most] = [Math.min, Math.max].map((pick) => pick(...costs.map(({ y }) => y)));
  const upright = (label, x, hue) =>
    guide(
      label,
      x === undefined
        ? []
        : [
            { x, y: Math.min(least, 0) },
            { x, y: most },
          ],
      hue,
    );
  drawChart(
    "threshold-chart",
    [
      line("Cost", costs, "blue"),
      upright("Configured", report.threshold, "faint"),
      upright("Cheapest", own.best_threshold, "teal"),
    ],
    axis("Threshold"),
    axis("Cost of an event", { beginAtZero: true }),
  );
}

function thresholdAdvice(own) {
  const { best_threshold_saving: saving, best_threshold_positive_change: change } = own;
  const choice = `${amount(own.best_threshold)} was cheapest on the older part of the window.`;
  if (saving === undefined || change === undefined) return choice;
  const effect = saving >= 0 ? `saves ${amount(saving)}` : `costs ${amount(-saving)} more`;
  const shift = `the share of positive decisions moves by ${signed(100 * change)} points`;
  return `${choice} On the newer part it ${effect} an event, and ${shift}.`;
}

function drawVersions(view) {
  const versions = view.allVersions;
  if (!showCard("versions", versions.length > 1)) return;
  const champions = versions.flatMap(({ own }) => Object.keys(own.cost_difference ?? {}));
  const rows = versions.map((rival) => [
    [rival.version, rival.isShadow && element("span.note", " shadow")],
    whole(rival.own.pairs ?? 0),
    amount(rival.own.expected_cost) ?? dash(rival.whyNot()),
    rate(rival.headline("precision")) ?? dash(rival.whyNoPrecision()),
    rate(rival.headline("recall")) ?? dash(rival.whyNoRecall()),
    rate(rival.headline("roc_auc")) ?? dash(rival.whyNoRanking()),
    ...(champions.includes(rival.version) ? ["", "", "champion"] : comparison(rival)),
  ]);
  const headings = ["Version", "Pairs", "Cost of an event", "Precision", "Recall", "ROC AUC"];
  fill("versions", table([...headings, "Against the champion", "95% interval", "Verdict"], rows));
}

function comparison(rival) {
  const [[champion, designs] = []] = entries(rival.own.cost_difference);
  if (!designs) return [dash(rival.whyNot("there is no champion to compare with")), "", ""];
  const [[design, difference]] = entries(designs);
  const [low, high] = ["low", "high"].map(
    (end) => rival.own[`cost_difference_${end}`]?.[champion]?.[design],
  );
  let verdict = "too close to call";
  if (low > 0) verdict = element("span.bad", "costs more");
  if (high < 0) verdict = element("span.good", "costs less");
  return [
    [signed(difference), element("span.note", ` ${design}`)],
    low === undefined
      ? dash("too few errors for an interval")
      : `${signed(low)} to ${signed(high)}`,
    verdict,
  ];
}

function drawSlices(view) {
  const { own, setup } = view;
  if (!showCard("slices", setup.slices.length > 0)) return;
  const dimensions = setup.slices.filter((name) => total(own.slice_pairs?.[name]) > 0);
  const tables = dimensions.map((name) => sliceTable(view, name));
  fill("slices", tables.length ? tables.flat() : empty(view.whyNot()));
}

function sliceTable(view, dimension) {
  const { positive } = view.setup;
  const read = (metric, value) => view.own[`slice_${metric}`]?.[dimension]?.[value];
  const values = Object.keys(view.own.slice_pairs[dimension])
    .filter((value) => read("pairs", value) > 0)
    .sort((first, second) => (read("cost", second) ?? 0) - (read("cost", first) ?? 0));
  const whyNot = (value, otherwise) =>
    view.whyOff("slice_details") ?? (read("error_rate", value) === undefined ? HIDDEN : otherwise);
  const rows = values
    .slice(0, SLICES_LISTED)
    .map((value) => [
      value,
      whole(read("pairs", value)),
      rate(read("error_rate", value)) ?? dash(HIDDEN),
      ...(positive === null
        ? []
        : [
            rate(read("precision", value)?.[positive]) ??
              dash(whyNot(value, view.whyNoPrecision())),
            rate(read("recall", value)?.[positive]) ?? dash(whyNot(value, view.whyNoRecall())),
          ]),
      amount(read("expected_cost", value)) ?? dash(HIDDEN),
      shareOfCost(view, read("cost", value)),
    ]);
  const rates = positive === null ? [] : ["Precision", "Recall"];
  const rest = values.length - rows.length;
  return [
    table([dimension, "Pairs", "Error rate", ...rates, "Cost of an event", "Share of cost"], rows),
    rest > 0 && note(`${rest} more values cost less.`),
  ];
}
