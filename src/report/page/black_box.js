// The page of `strop profile` for an engine that runs only whole graphs.

function groupsCard(groups, colorOf) {
  const x = withWholeTicks(linearAxis("Group, in the model's order", String, groups.length, 1));
  const y = linearAxis("Time", seconds, extent(groups.map((group) => group.seconds + group.error_seconds))[1]);
  const chart = new Chart(x, y, { width: 1120, height: 280 });
  for (const group of groups) {
    const { position, seconds: time, error_seconds: error } = group;
    chart.box([position, position + 1], [0, time], colorOf(group), `${group.name}\n${seconds(time)} ± ${seconds(error)}`);
    chart.line([[position + 0.5, Math.max(time - error, 0)], [position + 0.5, time + error]], "var(--ink)");
  }
  return card("Along the model", "Each line is a 95% interval.", chart.node);
}

function blackBoxPage({ black_box: box, nodes: groups, operators, run_seconds: run, notes: lines }) {
  const colorOf = (row) => color(operators.findIndex(({ op }) => op === row.op));
  const source = box.has_phases ? "timed by the worker" : "estimated from empty graphs";
  const timeColumns = [
    numberColumn("Time", (row) => row.seconds, seconds),
    numberColumn("±", (row) => row.error_seconds, seconds),
    numberColumn("Share", (row) => row.share, percent, { bar: true }),
    numberColumn("FLOP/s", (row) => row.flops_per_second || null, plain),
  ];
  return [
    tiles(
      tile("Input", seconds(box.input_seconds), source),
      tile("Run", seconds(run), `± ${seconds(box.run_error_seconds)}`),
      tile("Output", seconds(box.output_seconds), source),
      tile("Groups over the run", percent(box.coverage), `${percent(box.alone_seconds / run)} before the fit`),
      tile("Pieces compiled", String(box.compiles), `in ${seconds(box.elapsed_seconds)}`)),
    groupsCard(groups, colorOf),
    card("Operators", "A group counts under its matrix operators, if it has any.", table([
      textColumn("Operator", (row) => row.op, { color: colorOf }),
      ...timeColumns,
      numberColumn("Groups", (row) => row.calls, plain),
    ], operators)),
    card("Groups", null, table([
      textColumn("Group", (group) => group.name, { color: colorOf }),
      ...timeColumns,
      textColumn("Nodes", (group) => group.fused.map(({ op }) => op).join(" "),
        { hint: (group) => group.fused.map(({ name }) => name).join("\n") }),
      textColumn("Not cut", (group) => (group.limit === "one-node" ? "" : group.limit)),
    ], groups)),
    notes("Notes", lines),
  ];
}
