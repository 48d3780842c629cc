// The monitor's incidents, newest first.

const KINDS = {
  cost_spike: "Cost spike",
  cost_rise: "Cost rise",
  decision_shift: "Decision shift",
};
const INCIDENTS_AT_FIRST = 5;
const LEAST_MARGIN_SECONDS = 900;

const spanOf = ({ onset, end }) => ({ from: seconds(onset), to: end ? seconds(end) : Infinity });

// Its charts show as long again on either side.
function incidentAddress(incident) {
  const { from, to } = spanOf(incident);
  const length = (incident.end ? to : seconds(incident.detected)) - from;
  const margin = Math.max(length, LEAST_MARGIN_SECONDS);
  return addressWith({
    incident: `${incident.number}`,
    last: "",
    from: isoTime(from - margin).slice(0, 16),
    to: incident.end && isoTime(to + margin).slice(0, 16),
  });
}

function describeLastIncident([last]) {
  return last?.end ? `The last incident ended ${minute(seconds(last.end))} UTC.` : "";
}

function drawIncidents({ report, emptiness }, incidents) {
  if (!showCard("incidents", !emptiness || incidents?.length > 0)) return;
  const listed = incidents?.slice(0, chosen().has("incidents") ? undefined : INCIDENTS_AT_FIRST);
  const rows = (listed ?? []).map((incident) => {
    const { number, kind, end, actual, predicted, version, slices } = incident;
    const { from, to } = spanOf(incident);
    const carriers = [
      predicted !== null && (actual === null ? predicted : `${actual} → ${predicted}`),
      version !== null && `version ${version}`,
      ...entries(slices).map(([dimension, value]) => `${dimension} ${value}`),
    ];
    return [
      link(incidentAddress(incident), `${number}. ${KINDS[kind]}`),
      amount(incident.excess_cost) ?? dash("it has no labels to be priced by"),
      minute(from),
      end
        ? [duration(to - from), incident.became_usual && ", then became the usual"]
        : element("span.bad", "still open"),
      carriers.filter(Boolean).join(", ") || "nothing in particular",
    ];
  });
  const evidence = percent(report.cost_spike_evidence);
  const [strongest] = cells(report.cell_spike_evidence).sort((a, b) => b.value - a.value);
  fill(
    "incidents",
    rows.length > 0 &&
      table(["Incident", "Cost beyond the usual", "Began, UTC", "Lasted", "Carried by"], rows),
    rows.length < incidents?.length &&
      note(link(addressWith({ incidents: "all" }), `Show all ${incidents.length}`)),
    note(
      !rows.length && (incidents ? "There has been none. " : "They have not been read yet. "),
      evidence &&
        !report.cost_spike &&
        `The evidence of a new spike is ${evidence} of what would page. `,
      strongest?.value >= 0.5 &&
        `${strongest.actual} → ${strongest.predicted} has risen most clearly.`,
    ),
  );
}
