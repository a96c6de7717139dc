// Numbers as text, with three significant digits.

const digits = (value) => String(Number(value.toPrecision(3)));

function scaled(value, prefixes, smallest, unit) {
  if (value == null) return "–";
  if (value === 0) return "0";
  const power = Math.floor(Math.log10(Math.abs(Number(value.toPrecision(3)))) / 3);
  const index = Math.min(Math.max(power - smallest, 0), prefixes.length - 1);
  return `${digits(value / 1000 ** (index + smallest))} ${prefixes[index]}${unit}`.trim();
}

const count = (value, unit = "") => scaled(value, ["", "k", "M", "G", "T", "P"], 0, unit);
const plain = (value) => count(value);
const seconds = (value) => scaled(value, ["n", "µ", "m", ""], -3, "s");
const bytes = (value) => count(value, "B");
const byteRate = (value) => count(value, "B/s");
const flopRate = (value) => count(value, "FLOP/s");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
/** A ratio as growth, such as +4.0%. */
const change = (ratio) => (ratio < 1 ? "−" : "+") + percent(Math.abs(ratio - 1));
const relativeError = (value) => (value === 0 ? "0" : value.toExponential(1));
const between = (interval, show) => interval && `${show(interval[0])} to ${show(interval[1])}`;
const plural = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const dimensions = (sizes) => sizes && (sizes.join("×") || "scalar");
const assumedSizes = (sizes) => Object.entries(sizes ?? {}).map(([name, size]) => `${name}=${size}`).join(", ");

const VERDICT_TONES = { pass: "good", same: "good", fail: "bad", different: "bad", inconclusive: "unsure" };
