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

// Unless a range is chosen, a live chart reaches back far enough to show the window turn over.
function liveRange(view) {
  const range = chosenRange(view.time);
  const { seconds: length } = view.setup.windows.find(({ name }) => name === view.window);
  if (range.from !== undefined || range.to !== undefined || !length) return range;
  const reach = Math.max(WINDOWS_IN_TIME_CHARTS * length, LEAST_REACH_SECONDS);
  return { from: Math.max(view.time - reach, 0) };
}

const inRange = (periods, { from = -Infinity, to = Infinity }) =>
  periods.filter(({ time, end }) => seconds(end) > from && time < to);

// Each stands at its start. One with no pairs has no figures, and so breaks the line.
const timed = (rows = []) =>
  rows.filter(({ start }) => start).map((row) => ({ ...row, time: Date.parse(row.start) / 1000 }));

const trend = (periods, read) => periods.map((period) => ({ x: period.time, y: read(period) }));

function periodAxis(periods, incidents) {
  const lengths = new Map(periods.map(({ time, end }) => [time, Date.parse(end) / 1000 - time]));
  const describe = (time) =>
    `${instant(time)} UTC${lengths.has(time) ? `, for ${duration(lengths.get(time))}` : ""}`;
  const typical = [...lengths.values()].sort((a, b) => a - b)[lengths.size >> 1];
  const [first, end] = [periods[0].time, seconds(periods.at(-1).end)];
  const shaded = incidents.filter(({ from, to }) => to > first && from < end);
  const title = `Periods of ${duration(typical)}${shaded.length ? ". Incidents are shaded" : ""}`;
  return { ...timeAxis(periods, title), describe, shaded };
}

function whyNoTrend(view, periods) {
  if (view.time === null) return "no event has a time";
  if (periods === undefined) return "the history of this range has not been read";
  const reason = periods.find(({ withheld }) => withheld)?.withheld;
  return WITHHELD[reason] ?? "no labelled pairs in these periods";
}
