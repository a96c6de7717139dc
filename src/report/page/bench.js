// The page of `strop bench`, with its gate.

const PERCENTILES = ["p50", "p90", "p95", "p99"];
const LOSS_COLUMNS = [numberColumn("Refused", (row) => row.refused, String), numberColumn("Failed", (row) => row.failed, String)];

function distributionCard({ histogram: { edges, counts }, latency_seconds: latency, runs }) {
  const x = logarithmicAxis("Latency", seconds, edges, 1.02);
  const y = withWholeTicks(linearAxis("Runs", plain, extent(counts)[1], 1.3));
  const chart = new Chart(x, y, { width: 1120, height: 260 });
  counts.forEach((number, i) => {
    const bin = [edges[i], edges[i + 1]];
    if (number > 0) chart.box(bin, [0, number], color(0), `${between(bin, seconds)}: ${plural(number, "run")}`);
  });
  PERCENTILES.filter((name) => latency[name] != null).forEach((name, i) => {
    const at = latency[name], flipped = x.place(at) > 0.9;
    chart.line([[at, 0], [at, y.high]]);
    chart.label(at, y.high, `${name.toUpperCase()} ${seconds(at)}`,
      { anchor: flipped ? "end" : "start", dx: flipped ? -5 : 5, dy: 10 + 14 * i });
  });
  return card("Latency distribution",
    `${plural(runs, "run")} from ${seconds(latency.min)} to ${seconds(latency.max)}, on a logarithmic scale.`, chart.node);
}

/** Each series has a `name`, a point's `value` and, optionally, its `interval`. */
function sweepChart({ parameter, points }, title, show, allSeries) {
  const series = allSeries.filter(({ value }) => points.some((point) => value(point) != null));
  // One slow run can stretch an interval far past the curves, so intervals are cut off at the top.
  const y = linearAxis(title, show, extent(series.flatMap(({ value }) => points.map(value)))[1], 1.2);
  const values = points.map((point) => point.value);
  const chart = new Chart({ ...logarithmicAxis(parameter, String, values, 1.2), ticks: values }, y);
  series.forEach(({ name, value, interval }, i) => {
    const known = points.filter((point) => value(point) != null).sort((a, b) => a.value - b.value);
    chart.line(known.map((point) => [point.value, value(point)]), color(i));
    for (const point of known) {
      if (interval?.(point)) chart.line(interval(point).map((end) => [point.value, Math.min(end, y.high)]), color(i));
      chart.dot(point.value, value(point), color(i), `${parameter} ${point.value}: ${name} ${show(value(point))}`);
    }
  });
  return [chart.node, legend(series.map(({ name }, i) => [name, color(i)]))];
}

function sweepCards(sweep) {
  const latency = (key) =>
    ({ name: key.toUpperCase(), value: (point) => point.latency_seconds[key], interval: (point) => point.latency_intervals[key] });
  return pair(
    card(`Latency by ${sweep.parameter}`, null, sweepChart(sweep, "Latency", seconds, ["p50", "p90", "p99"].map(latency))),
    card(`Throughput by ${sweep.parameter}`, null, sweepChart(sweep, "A second", plain, [
      { name: "runs", value: (point) => point.runs_per_second },
      { name: "items", value: (point) => point.items_per_second },
    ])));
}

function serverCard({ p99_bound_seconds: bound, streams, trials }, endpoint) {
  return card("Under Poisson arrivals",
    `${bound == null ? "Times have" : `The bound is a P99 of ${seconds(bound)},`} queueing included, with ${plural(streams, "stream")}.`,
    table([
      numberColumn("Requests a second", (trial) => trial.rate, plain),
      numberColumn("Requests", (trial) => trial.requests, String),
      numberColumn("P99", (trial) => trial.p99_seconds, seconds, { bar: true }),
      ...(endpoint ? LOSS_COLUMNS : []),
      ...(bound == null ? [] :
        [textColumn("Bound", (trial) => (trial.held ? "held" : "broken"), { tone: (trial) => (trial.held ? "good" : "bad") })]),
    ], [...trials].sort((a, b) => a.rate - b.rate)));
}

function gateCards(gate) {
  const amount = (value, check) => (check.unit === "bytes" ? bytes : seconds)(value);
  const growth = (title, rows) => rows.length > 0 &&
    card(`${title}s that grew most`, null,
      table(changeColumns(title, (row) => row.baseline_seconds, (row) => row.candidate_seconds), rows));
  return [
    card(["The gate: ", element("span", { class: VERDICT_TONES[gate.verdict] }, gate.verdict)],
      `Against ${gate.baseline} (${gate.method}), over ${plural(gate.rounds, "round")}. It may be ${percent(gate.max_regression)} worse.${
        gate.drift ? ` The machine has drifted by ${between(gate.drift, change)}.` : ""}`,
      table([
        textColumn("Check", (check) => check.name),
        numberColumn("Baseline", (check) => check.baseline, amount),
        numberColumn("Now", (check) => check.candidate, amount),
        numberColumn("Change", (check) => check.ratio, change),
        textColumn("Interval", (check) => between(check.interval, (ratio) => (ratio == null ? "unbounded" : change(ratio)))),
        textColumn("Verdict", (check) => check.verdict, { tone: (check) => VERDICT_TONES[check.verdict] }),
      ], gate.checks)),
    growth("Operator", gate.operators),
    growth("Node", gate.nodes),
  ];
}

function benchPage(report) {
  const { latency_seconds: latency, latency_intervals: intervals, streams, server, endpoint } = report;
  const latencyTile = (label, key) =>
    tile(label, seconds(latency[key]), latency[key] == null ? "too few runs to say" : between(intervals[key], seconds));
  return [
    report.gate && gateCards(report.gate),
    tiles(latencyTile("Mean", "mean"), PERCENTILES.map((key) => latencyTile(key.toUpperCase(), key))),
    tiles(
      tile("Throughput", `${plain(report.runs_per_second)} runs/s`, `one stream, on ${digits(report.cpu_cores)} cores${endpoint ? " of the client" : ""}`),
      streams && tile(`With ${plural(streams.value, "stream")}`, `${plain(streams.runs_per_second)} runs/s`,
        `P50 ${seconds(streams.latency_seconds.p50)}`),
      server?.p99_bound_seconds != null && tile("Highest arrival rate", server.rate == null ? "none" : `${plain(server.rate)}/s`,
        `with P99 under ${seconds(server.p99_bound_seconds)}`),
      !endpoint && tile("First result", seconds(report.first_result_seconds), `${seconds(report.load_seconds)} of it to load`),
      !endpoint && tile("Peak memory", bytes(report.peak_resident_bytes), `${bytes(report.static_bytes)} static, ${bytes(report.dynamic_bytes)} dynamic`),
      deviceMemoryTile(report.device_memory) || (report.gpu?.peak_bytes != null && tile("GPU memory", bytes(report.gpu.peak_bytes)))),
    notes("Warnings", report.warnings.map((warning) => warning.message)),
    distributionCard(report),
    report.sweeps.map(sweepCards),
    server && serverCard(server, endpoint),
    report.operators?.length > 0 && card("Operators", null, table([
      textColumn("Operator", (row) => row.name),
      numberColumn("Time", (row) => row.seconds, seconds, { bar: true }),
    ], report.operators)),
  ];
}
