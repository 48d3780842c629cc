// The history's periods, as the time charts draw them.

const WINDOWS_IN_TIME_CHARTS = 12;
const LEAST_REACH_SECONDS = 1800;
const WITHHELD = {
  censored: HIDDEN,
  coarse_scores: "most scores lie too close together for an AUC",
  crowded: "there were too many versions to keep apart",
  ids_reused: "ids are reused",
  scores_contradicted: "the scores cannot mean what the config takes them for",
};

// A live chart reaches back far enough to show the window turn over.
function historyAddress(view, version) {
  const { seconds } = view.setup.windows.find(({ name }) => name === view.window);
  const reach = Math.max(WINDOWS_IN_TIME_CHARTS * seconds, LEAST_REACH_SECONDS);
  const query = new URLSearchParams({ version });
  const from = seconds && view.time !== null ? Math.max(view.time - reach, 0) : null;
  if (from !== null) query.set("from", new Date(from * 1000).toISOString());
  return `v1/${encodeURIComponent(view.name)}/history?${query}`;
}

// Each stands at its start. One with no pairs has no figures, and so breaks the line.
const timed = (rows = []) =>
  rows.filter(({ start }) => start).map((row) => ({ ...row, time: Date.parse(row.start) / 1000 }));

const trend = (periods, read) => periods.map((period) => ({ x: period.time, y: read(period) }));

function periodAxis(periods) {
  const lengths = new Map(periods.map(({ time, end }) => [time, Date.parse(end) / 1000 - time]));
  const describe = (time) =>
    `${instant(time)} UTC${lengths.has(time) ? `, for ${duration(lengths.get(time))}` : ""}`;
  const typical = [...lengths.values()].sort((a, b) => a - b)[lengths.size >> 1];
  return { ...timeAxis(periods, `Periods of ${duration(typical)}`), describe };
}

function whyNoTrend(view, periods) {
  if (view.time === null) return "no event has a time";
  if (periods === undefined) return "the history has not been read yet";
  const reason = periods.find(({ withheld }) => withheld)?.withheld;
  return WITHHELD[reason] ?? "no labelled pairs in these periods";
}
