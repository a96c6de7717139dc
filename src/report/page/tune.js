// The page of `strop tune`.

const speedup = (ratio) => `${ratio.toFixed(2)}×`;

/** Every choice that was measured, and a line through those that nothing more accurate beats. */
function curveCard(curve) {
  const points = curve.filter((point) => point.error != null);
  const speed = (point) => curve[0].seconds / point.seconds;
  const x = logarithmicAxis("Error", relativeError, points.map((point) => point.error), 2);
  const chart = new Chart(x, linearAxis("Speed over exact", speedup, extent(points.map(speed))[1], 1.15));
  const frontier = [];
  for (const point of [...points].sort((a, b) => a.error - b.error))
    if (frontier.length === 0 || speed(point) > frontier.at(-1)[1]) frontier.push([point.error, speed(point)]);
  chart.line(frontier, color(0));
  for (const point of [...points].sort((a, b) => a.chosen - b.chosen))
    chart.dot(point.error, speed(point), color(point.chosen ? 1 : 0), `${point.label}: ${seconds(point.seconds)}`, point.chosen ? 7 : 4);
  return card("Speed against error", "On the search samples.", chart.node, legend([["measured", color(0)], ["chosen", color(1)]]));
}

function tunePage(report) {
  const { budget, curve, failure, held_out: heldOut, stages } = report;
  if (failure != null) return [card("The budget is not met", null, element("p", {}, failure)), notes("Notes", report.notes)];
  const original = stages[0], tuned = stages.at(-1);
  const rivals = report.rivals.filter((rival) => rival.failure == null);
  const offered = (row) => curve[row.point];
  return [
    tiles(
      tile("Latency", seconds(tuned.seconds), `from ${seconds(original.seconds)}`),
      tile("Speed", speedup(original.seconds / tuned.seconds), tuned.detail),
      tile("Error", relativeError(heldOut.error ?? Infinity), budget || "no budget, so exact", "good"),
      tile("Weights", bytes(tuned.weight_bytes), `from ${bytes(original.weight_bytes)}`)),
    card("Stages", `The tuned model's error is on ${plural(heldOut.samples, "held-out sample")}.`, table([
      textColumn("Stage", (row) => row.name),
      numberColumn("Nodes", (row) => row.nodes, String),
      numberColumn("Weights", (row) => row.weight_bytes, bytes),
      numberColumn("Latency", (row) => row.seconds, seconds, { bar: true }),
      numberColumn("Error", (row) => row.error, relativeError),
      textColumn("Settings", (row) => row.detail),
    ], stages)),
    pair(
      curveCard(curve),
      card("Latency", rivals.length > 0 && "Other engines run the original model in f32.", barChart([
        ...stages.map((stage) => ({ name: stage.name, value: stage.seconds, fill: color(stage === tuned ? 1 : 0) })),
        ...rivals.map((rival) => ({ name: rival.engine, value: rival.seconds, fill: color(2) })),
      ], seconds))),
    card("What each budget would buy", null, table([
      numberColumn("Budget", (row) => row.max_error, relativeError),
      numberColumn("Speed over exact", (row) => curve[0].seconds / offered(row).seconds, speedup),
      numberColumn("Error", (row) => offered(row).error, relativeError),
      textColumn("Layers", (row) => offered(row).label),
    ], report.offers)),
    card("Where the time still goes", null, table([
      textColumn("Node", (row) => row.name),
      textColumn("Operator", (row) => row.op),
      textColumn("Kernel", (row) => row.kernel),
      numberColumn("Time", (row) => row.seconds, seconds),
      numberColumn("Share", (row) => row.share, percent, { bar: true }),
    ], report.hot_spots)),
    report.layers.length > 0 && card("Layers", null, table([
      textColumn("Node", (row) => row.name),
      textColumn("Operator", (row) => row.op),
      textColumn("Precision", (row) => row.precision),
    ], report.layers)),
    notes("Notes", [...report.notes, ...report.rivals.filter((rival) => rival.failure != null).map((rival) => `${rival.engine}: ${rival.failure}`)]),
    card("Result", null, facts([
      ["Model", report.model_path],
      ["Recipe", report.recipe_path],
      ["Threads tried", report.thread_trials.map((trial) => `${trial.threads}: ${seconds(trial.seconds)}`).join(", ")],
      ["Samples", `${report.calibration_samples} to calibrate, ${report.search_samples} to search, ${heldOut.samples} held out`],
      ["Took", seconds(report.seconds)],
    ])),
  ];
}
