// Numbers and times as text. What is undefined stays undefined, and is shown as a dash.

const ifDefined = (format) => (value) => (Number.isFinite(value) ? format(value) : undefined);
const numbers = (options) =>
  ifDefined(new Intl.NumberFormat("en", { signDisplay: "negative", ...options }).format);

const whole = numbers({ maximumFractionDigits: 0 });
const significant = numbers({ maximumSignificantDigits: 3 });
const ROUNDING_ERROR = 1e-12;
const amount = ifDefined((value) => {
  const size = Math.abs(value);
  return size < ROUNDING_ERROR ? "0" : (size >= 1000 ? whole : significant)(value);
});
const signed = ifDefined((value) => (value >= ROUNDING_ERROR ? "+" : "") + amount(value));
const rate = numbers({ minimumFractionDigits: 3, maximumFractionDigits: 3 });
const percent = numbers({ style: "percent", maximumSignificantDigits: 3 });

const duration = ifDefined((seconds) => {
  const units = Object.entries({ d: 86400, h: 3600, min: 60 });
  const [unit, size] = units.find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${significant(Math.round((10 * seconds) / size) / 10)} ${unit}`;
});

const seconds = (text) => Date.parse(text) / 1000;
const isoTime = (time) => new Date(time * 1000).toISOString().slice(0, 19);
const instant = (time) => isoTime(time).replace("T", " ");
const minute = (time) => instant(time).slice(0, 16);

// Half of a 95% interval.
const margin = (stderr) => 1.96 * stderr;
const plusMinus = (stderr, format) => ifDefined((half) => `± ${format(half)}`)(margin(stderr));

const sum = (values) => values.reduce((total, value) => total + value, 0);
const entries = (map) => Object.entries(map ?? {});
const total = (map) => sum(Object.values(map ?? {}));
