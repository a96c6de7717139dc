// Charts in SVG. A mark's title is its tooltip.

const SERIES_COLORS = 7;
const MOST_TICKS = 7;

/** Series past the last colour share it. */
const color = (index) => `var(--c${Math.min(index, SERIES_COLORS - 1)})`;
const swatch = (fill) => element("span", { class: "swatch", style: `background: ${fill}` });
/** Takes [name, colour] pairs. */
const legend = (entries) =>
  element("div", { class: "legend" }, entries.map(([name, fill]) => element("span", {}, swatch(fill), name)));

function extent(values) {
  const finite = values.filter(Number.isFinite);
  return finite.length ? [finite.reduce((a, b) => Math.min(a, b)), finite.reduce((a, b) => Math.max(a, b))] : [0, 0];
}

function roundTicks(low, high) {
  const rough = (high - low) / (MOST_TICKS - 1), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

function logarithmicTicks(low, high) {
  if (high / low < 5) return roundTicks(low, high);
  const first = Math.floor(Math.log10(low)), decades = Math.ceil(Math.log10(high)) - first;
  const stride = Math.ceil(decades / MOST_TICKS), factors = high / low < 200 ? [1, 2, 5] : [1];
  return Array.from({ length: decades + 1 }, (_, i) => factors.map((factor) => factor * 10 ** (first + i * stride)))
    .flat().filter((tick) => tick >= low && tick <= high);
}

// An axis says where a value lies on it, from 0 to 1.
function linearAxis(title, show, highest, headroom = 1.06) {
  const high = (highest || 1) * headroom;
  return { title, show, low: 0, high, ticks: roundTicks(0, high), place: (value) => value / high };
}

function logarithmicAxis(title, show, values, padding) {
  const [least, most] = extent(values.filter((value) => value > 0));
  const low = (least || 1) / padding, high = (most || 1) * padding;
  const place = (value) => Math.log(Math.max(value, low) / low) / Math.log(high / low);
  return { title, show, low, high, ticks: logarithmicTicks(low, high), place };
}

const withWholeTicks = (axis) => ({ ...axis, ticks: axis.ticks.filter(Number.isInteger) });

class Chart {
  constructor(xAxis, yAxis, { width = 540, height = 290, left = 72 } = {}) {
    const right = width - 20, top = 14, bottom = height - 42;
    this.x = (value) => left + xAxis.place(value) * (right - left);
    this.y = (value) => bottom - yAxis.place(value) * (bottom - top);
    this.node = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${yAxis.title} by ${xAxis.title}` },
      yAxis.ticks.map((tick) => [
        shape("line", { class: "grid", x1: left, x2: right, y1: this.y(tick), y2: this.y(tick) }),
        shape("text", { x: left - 7, y: this.y(tick) + 4, "text-anchor": "end" }, yAxis.show(tick)),
      ]),
      xAxis.ticks.map((tick) => [
        shape("line", { class: "grid", x1: this.x(tick), x2: this.x(tick), y1: top, y2: bottom + 4 }),
        shape("text", { x: this.x(tick), y: bottom + 18, "text-anchor": "middle" }, xAxis.show(tick)),
      ]),
      shape("text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, xAxis.title),
      shape("text", { transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, yAxis.title));
  }

  add(tag, attributes, tooltip) {
    this.node.append(shape(tag, attributes, tooltip && shape("title", {}, tooltip)));
  }

  /** Without a colour, it is a dashed guide. */
  line(points, stroke) {
    const path = points.map(([x, y]) => `${this.x(x)},${this.y(y)}`).join(" ");
    this.add("polyline", { class: stroke ? "curve" : "guide", points: path, stroke });
  }

  dot(x, y, fill, tooltip, radius = 4, opacity = 1) {
    this.add("circle", { class: "mark", cx: this.x(x), cy: this.y(y), r: radius, fill, "fill-opacity": opacity }, tooltip);
  }

  box([x0, x1], [y0, y1], fill, tooltip, opacity = 0.8) {
    const width = Math.max(this.x(x1) - this.x(x0) - 0.6, 0.6), height = Math.max(this.y(y0) - this.y(y1), 0.6);
    this.add("rect", { class: "mark", x: this.x(x0), y: this.y(y1), width, height, fill, "fill-opacity": opacity }, tooltip);
  }

  label(x, y, text, { anchor = "start", dx = 0, dy = 0 } = {}) {
    this.node.append(shape("text", { class: "label", x: this.x(x) + dx, y: this.y(y) + dy, "text-anchor": anchor }, text));
  }
}

/** One horizontal bar for each row, which has a `name`, a `value` and a `fill`. */
function barChart(rows, show) {
  const ROW = 30, NAMES = 170, LONGEST = 24;
  const axis = linearAxis("", show, extent(rows.map((row) => row.value))[1], 1.25);
  const names = { title: "", ticks: [], place: (position) => 1 - position / rows.length };
  const chart = new Chart(axis, names, { height: 56 + ROW * rows.length, left: NAMES });
  rows.forEach(({ name, value, fill }, i) => {
    const letters = [...name];
    chart.box([0, value], [i + 0.82, i + 0.18], fill, `${name}: ${show(value)}`);
    chart.label(0, i + 0.5, letters.length > LONGEST ? `${letters.slice(0, LONGEST - 1).join("")}…` : name, { anchor: "end", dx: -8, dy: 4 });
    chart.label(value, i + 0.5, show(value), { dx: 6, dy: 4 });
  });
  return chart.node;
}
