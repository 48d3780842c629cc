// Chart.js, in the page's colours.

const HUES = ["blue", "teal", "amber", "violet", "red", "faint"];
const TIME_STEPS = [5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const isDrawn = (dataset) => dataset.data.some(({ y }) => Number.isFinite(y));

function line(label, data, hue, options) {
  const isAlone = (index) =>
    !Number.isFinite(data[index - 1]?.y) && !Number.isFinite(data[index + 1]?.y);
  return {
    label,
    data: data.map(({ x, y }) => ({ x, y: Number.isFinite(y) ? y : null })),
    borderColor: colour(hue),
    backgroundColor: colour(hue),
    borderWidth: 2,
    pointRadius: data.map((_, index) => (isAlone(index) ? 3.5 : 0)),
    clip: 6,
    ...options,
  };
}

const guide = (label, data, hue) =>
  line(label, data, hue, { borderWidth: 1.5, borderDash: [5, 4] });
const level = (label, y, { min, max }, hue) =>
  guide(
    label,
    [
      { x: min, y },
      { x: max, y },
    ],
    hue,
  );
const marker = (label, x, y, hue) => line(label, [{ x, y }], hue, { pointRadius: 5, order: -1 });
const diagonal = () =>
  guide(
    "",
    [
      { x: 0, y: 0 },
      { x: 1, y: 1 },
    ],
    "ghost",
  );

function band(label, lows, highs, hue) {
  const edge = { borderWidth: 0, pointRadius: 0, backgroundColor: `${colour(hue)}2e`, order: 1 };
  return [line("", lows, hue, edge), line(label, highs, hue, { ...edge, fill: "-1" })];
}

function axis(title, options) {
  return {
    type: "linear",
    title: { display: Boolean(title), text: title, color: colour("faint"), padding: 0 },
    grid: { color: colour("line"), tickLength: 0 },
    border: { display: false },
    ticks: {
      color: colour("faint"),
      maxTicksLimit: 6,
      maxRotation: 0,
      padding: 7,
      callback: amount,
    },
    ...options,
  };
}

const unitAxis = (title) => axis(title, { min: 0, max: 1 });

function timeAxis(points, title) {
  const max = points.at(-1).time;
  const min = Math.min(points[0].time, max - 30);
  const scale = axis(title, { min, max });
  let step;
  scale.grid.display = false;
  scale.afterBuildTicks = (built) => {
    const least = (max - min) / (built.chart.width / 110);
    step = TIME_STEPS.find((seconds) => seconds >= least) ?? 86400 * Math.ceil(least / 86400);
    built.ticks = [];
    for (let value = Math.ceil(min / step) * step; value <= max; value += step) {
      built.ticks.push({ value });
    }
  };
  scale.ticks.maxTicksLimit = undefined;
  scale.ticks.callback = (time) =>
    time % 86400 === 0 ? instant(time).slice(0, 10) : instant(time).slice(11, step < 60 ? 19 : 16);
  return scale;
}

const legendEntry = ({ label, backgroundColor }) => ({
  text: label,
  fillStyle: backgroundColor,
  fontColor: colour("faint"),
  lineWidth: 0,
  borderRadius: 2,
});

// However short a span is, or however near the edge, it stays wide enough to be seen.
const shading = {
  id: "shading",
  beforeDatasetsDraw({ ctx, chartArea: { left, right, top, height }, scales, shaded = [] }) {
    const pixel = (time) => scales.x.getPixelForValue(Math.min(time, scales.x.max));
    ctx.save();
    ctx.fillStyle = `${colour("red")}26`;
    for (const { from, to } of shaded) {
      const start = Math.min(Math.max(pixel(from), left), right - 5);
      ctx.fillRect(start, top, Math.max(pixel(to) - start, 5), height);
    }
    ctx.restore();
  },
};

function drawChart(id, datasets, { describe = amount, shaded, ...x }, y) {
  const holder = document.getElementById(id);
  let chart = Chart.getChart(holder.querySelector("canvas"));
  if (!chart) {
    const canvas = element("canvas");
    holder.replaceChildren(element("div", canvas));
    Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
    Chart.defaults.font.size = 11;
    chart = new Chart(canvas, {
      type: "line",
      options: { maintainAspectRatio: false },
      plugins: [shading],
    });
  }
  chart.shaded = shaded;
  chart.data.datasets = datasets.filter(isDrawn);
  chart.options = {
    animation: false,
    maintainAspectRatio: false,
    interaction: { mode: "nearest", intersect: false },
    scales: { x, y },
    plugins: {
      legend: {
        align: "end",
        onClick: null,
        labels: {
          boxWidth: 12,
          boxHeight: 4,
          generateLabels: ({ data }) => data.datasets.filter(({ label }) => label).map(legendEntry),
        },
      },
      tooltip: {
        filter: ({ dataset }) => dataset.label,
        callbacks: {
          title: ([item]) => (item ? describe(item.parsed.x) : ""),
          label: ({ dataset, parsed }) => `${dataset.label}: ${amount(parsed.y)}`,
        },
      },
    },
  };
  chart.update();
}

function drawNoChart(id, reason) {
  Chart.getChart(document.querySelector(`#${id} canvas`))?.destroy();
  fill(id, empty(reason));
}
