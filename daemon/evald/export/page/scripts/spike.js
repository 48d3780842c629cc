// The sequential test behind the page for a cost spike. It belongs to the monitor as a whole.

function drawSpike(view) {
  const { report } = view;
  if (!showCard("spike", report.cost_spike !== undefined)) return;
  const [strongest] = cells(report.cell_spike_evidence).sort((a, b) => b.value - a.value);
  const remarks = [
    report.usual_cost !== undefined && `An event usually costs ${amount(report.usual_cost)}.`,
    strongest?.value >= 0.5 &&
      `${strongest.actual} → ${strongest.predicted} has risen most clearly.`,
  ];
  fill("spike", note(remarks.filter(Boolean).join(" ")));
}

function describeSpike(report) {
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
  return [...rises, ...slices].join(" ");
}
