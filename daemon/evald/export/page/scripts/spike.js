// What the detectors make of the cost. It belongs to the monitor as a whole.

function drawSpike(view) {
  const { report } = view;
  if (!showCard("spike", report.cost_spike !== undefined)) return;
  const [strongest] = cells(report.cell_spike_evidence).sort((a, b) => b.value - a.value);
  const remarks = [
    report.usual_cost !== undefined && `An event usually costs ${amount(report.usual_cost)}.`,
    `The evidence of a spike is ${percent(report.cost_spike_evidence)} of what would page.`,
    strongest?.value >= 0.5 &&
      `${strongest.actual} → ${strongest.predicted} has risen most clearly.`,
  ];
  fill("spike", note(remarks.filter(Boolean).join(" ")));
}

function describeSpike(report, kind) {
  const named = (name) => (name === "*" ? "any" : name);
  const rises = entries(report.cost_spike_rise).flatMap(([version, matrix]) =>
    cells(matrix).map(({ actual, predicted, value }) => {
      const where = version === "*" ? "" : ` in version ${version}`;
      return `${named(actual)} → ${named(predicted)}${where} adds ${amount(value)} to the cost of an event.`;
    }),
  );
  const slices = entries(report.cost_spike_slice).flatMap(([dimension, values]) =>
    entries(values).map(
      ([value, share]) => `${percent(share)} of the costly pairs have ${dimension} ${value}.`,
    ),
  );
  return [describeCourse(report, kind), ...rises, ...slices].join(" ");
}

function describeCourse(report, kind) {
  const onset = `It began about ${instant(report.incident_onset_timestamp_seconds[kind])} UTC`;
  const excess = amount(report.incident_excess_cost?.[kind]);
  return excess ? `${onset}, and has cost ${excess} more than usual.` : `${onset}.`;
}

function describeShift(report) {
  const shifts = cells(report.shifted_decision).map(({ actual: version, predicted }) =>
    predicted === "*"
      ? `Every score of version ${version} is the same.`
      : `In version ${version}, the share of ${predicted} is severalfold off its usual.`,
  );
  return [...shifts, describeCourse(report, "decision_shift")].join(" ");
}

function describeLearning(report, detector) {
  const ready = report.ready_timestamp_seconds?.[detector];
  const what = detector === "cost" ? "a rise in cost" : "a shift in the decisions";
  const needed = detector === "cost" ? "labels" : "predictions";
  const when = ready ? `about ${instant(ready)} UTC` : `${needed} have come`;
  return `evald cannot alert on ${what} until ${when}.`;
}
