// One monitor's report, seen through the chosen version and window.

const NO_PAIRS = "no labelled pairs in this window";
const HIDDEN = "a decision hides the truth, and no holdout supplies it";

class View {
  constructor(monitor, version, window) {
    Object.assign(this, monitor, { monitor, version, window });
    this.own = this.report.versions?.[version]?.windows?.[window] ?? {};
    this.overall = this.report.windows?.[window] ?? {};
  }

  get allVersions() {
    const names = Object.keys(this.report.versions).sort(
      new Intl.Collator("en", { numeric: true }).compare,
    );
    return names.map((name) => new View(this.monitor, name, this.window));
  }

  get isShadow() {
    return this.report.version_shadow?.[this.version] === 1;
  }

  // Then there is no cost, and the matrix lacks that decision's column.
  get isTruthHidden() {
    return this.own.pairs !== undefined && this.own.cost === undefined;
  }

  whyOff(family) {
    if (this.setup.metrics_off.includes(family)) return `metrics.${family} is off in the config`;
  }

  // Of the positive class, or the mean over more than two.
  headline(metric) {
    const [{ positive }, own] = [this.setup, this.own];
    return positive === null ? own[`macro_${metric}`] : own[metric]?.[positive];
  }

  // The reason why a number is undefined: the first that holds.
  whyNot(lastResort = "too few pairs in this window") {
    if (this.isTruthHidden) return HIDDEN;
    return this.own.pairs ? lastResort : NO_PAIRS;
  }

  whyNoPrecision(name = this.setup.positive) {
    return this.whyOff("class_rates") ?? this.whyNot(`no pair was decided as ${name ?? "a class"}`);
  }

  whyNoRecall(name = this.setup.positive) {
    return this.whyOff("class_rates") ?? this.whyNot(`no pair was truly ${name ?? "of a class"}`);
  }

  whyNoRanking(name = this.setup.positive) {
    if (this.whyOff("ranking")) return this.whyOff("ranking");
    if (this.whyOff("cells")) return this.whyNot("it takes scores, and pairs of two classes");
    const seen = this.setup.classes.filter((actual) => total(this.own.confusion?.[actual]) > 0);
    if (seen.length < 2) return this.whyNot("only one class has been seen");
    if (name !== null && !seen.includes(name)) return this.whyNot(`no pair was truly ${name}`);
    return this.whyNot("the predictions carry no score");
  }

  whyNoProbabilities(family) {
    if (this.whyOff(family)) return this.whyOff(family);
    if (this.setup.raw_scores) return "raw scores are not probabilities";
    return this.whyNot("the predictions carry no probabilities");
  }
}

const curve = (map) =>
  entries(map)
    .map(([x, y]) => ({ x: Number(x), y }))
    .filter(({ x }) => Number.isFinite(x))
    .sort((first, second) => first.x - second.x);

const cells = (matrix) =>
  entries(matrix).flatMap(([actual, row]) =>
    entries(row).map(([predicted, value]) => ({ actual, predicted, value })),
  );
