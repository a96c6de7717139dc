// The page of `strop compare`.

/** Each turn's median, which shows whether a lead held for the whole contest. */
function turnsCard(engines, colorOf) {
  const turns = extent(engines.map((row) => row.turn_seconds.length))[1];
  const x = withWholeTicks(linearAxis("Turn", String, turns, 1.02));
  const chart = new Chart(x, linearAxis("Latency", seconds, extent(engines.flatMap((row) => row.turn_seconds))[1]),
    { width: 1120, height: 240 });
  for (const row of engines) {
    chart.line(row.turn_seconds.map((time, i) => [i + 1, time]), colorOf(row));
    row.turn_seconds.forEach((time, i) => chart.dot(i + 1, time, colorOf(row), `${row.engine}: ${seconds(time)}`, 3));
  }
  return card("Turn by turn", "The median of each turn.", chart.node, legend(engines.map((row) => [row.engine, colorOf(row)])));
}

function comparePage({ aim, best, engines: allEngines, recommendation, reference }) {
  const engines = allEngines.filter((row) => row.failure == null);
  const colorOf = (row) => color(engines.indexOf(row));
  const bars = (title, caption, value, show) =>
    card(title, caption, barChart(engines.map((row) => ({ name: row.engine, value: value(row), fill: colorOf(row) })), show));
  const remarks = (row) => [...row.notes, row.error_note].filter(Boolean).map((note) => `${row.engine}: ${note}`);
  return [
    card(`For ${aim}: ${recommendation.engine ?? "no engine"}`, null,
      element("p", {}, recommendation.reason),
      recommendation.tied_with.length > 0 && quiet(`Tied with ${recommendation.tied_with.join(", ")}.`)),
    tiles(Object.entries(best).map(([name, engine]) => tile(`Best for ${name}`, engine ?? "none"))),
    engines.length > 0 && [
      card("Engines", `Errors are against ${reference}.`, table([
        textColumn("Engine", (row) => row.engine, { color: colorOf }),
        textColumn("Version", (row) => row.version),
        textColumn("Device", (row) => row.device),
        numberColumn("P50", (row) => row.latency_seconds.p50, seconds),
        numberColumn("P99", (row) => row.latency_seconds.p99, seconds),
        numberColumn("Runs/s", (row) => row.runs_per_second, plain),
        numberColumn("Memory", (row) => row.memory_bytes, bytes),
        numberColumn("First result", (row) => row.first_result_seconds, seconds),
        numberColumn("Error", (row) => row.error, relativeError, { tone: (row) => !row.accurate && "bad" }),
      ], engines)),
      pair(
        bars("Latency", "P50, or the mean of very few runs. Less is better.", (row) => row.latency_seconds.p50 ?? row.latency_seconds.mean, seconds),
        bars("Throughput", "Runs a second. More is better.", (row) => row.runs_per_second, plain),
        bars("Memory", "What the engine added to its process. Less is better.", (row) => row.memory_bytes, bytes),
        bars("First result", "Loading and one run. Less is better.", (row) => row.first_result_seconds, seconds)),
      turnsCard(engines, colorOf),
    ],
    notes("Failures", allEngines.filter((row) => row.failure != null).map((row) => `${row.engine}: ${row.failure}`)),
    notes("Notes", engines.flatMap(remarks)),
  ];
}
