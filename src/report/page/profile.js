// The page of `strop profile`.

const MOST_MARKS = 5000;

const usageColumns = () => [
  numberColumn("Time", (row) => row.seconds, seconds),
  numberColumn("Share", (row) => row.share, percent, { bar: true }),
  numberColumn("FLOP/s", (row) => row.flops_per_second || null, plain),
  numberColumn("Bytes/s", (row) => row.bytes_per_second || null, plain),
];

function nodeColumns(title) {
  const fusedTypes = (node) => [...new Set(node.fused.map((fused) => fused.op))].join(", ");
  return [
    textColumn(title, (node) => node.name),
    textColumn("Operator", (node) => node.op),
    textColumn("Kernel", (node) => node.kernel),
    ...usageColumns(),
    numberColumn("Of the roof", (node) => node.roof_share, (share, node) => `${Math.round(100 * share)}% ${node.bound}`),
    textColumn("Output", (node) => dimensions(node.output_shape)),
    textColumn("Fused", fusedTypes, { hint: (node) => node.fused.map((fused) => fused.name).join("\n") }),
    textColumn("Inputs", (node) => node.inputs.map((input) => dimensions(input.shape)).join(", ")),
  ];
}

function findingsCard(findings) {
  return findings.length > 0 && card("Findings", null, findings.map((finding) =>
    element("div", { class: "finding" },
      element("p", {}, finding.message),
      element("p", {}, element("b", {}, "Next: "), finding.next_step),
      finding.nodes.length > 0 && quiet(`Where: ${finding.nodes.join(", ")}`))));
}

function rooflineCard({ roofline, nodes }, colorOf) {
  const placed = nodes.filter((node) => node.flops_per_second > 0 && node.bytes > 0).slice(0, MOST_MARKS);
  if (!roofline || placed.length === 0) return null;
  const intensity = (node) => node.flops / node.bytes;
  const peak = roofline.flops_per_second;
  const x = logarithmicAxis("FLOPs a byte", plain, [...placed.map(intensity), peak / roofline.bytes_per_second], 2);
  const y = logarithmicAxis("FLOP/s", plain,
    [...placed.map((node) => node.flops_per_second), peak, x.low * roofline.bytes_per_second], 1.6);
  const roof = (bandwidth) => [x.low, Math.max(x.low, peak / bandwidth), x.high].map((at) => [at, Math.min(peak, at * bandwidth)]);

  const chart = new Chart(x, y);
  chart.line(roof(roofline.cache_bytes_per_second));
  chart.line(roof(roofline.bytes_per_second), "var(--quiet)");
  for (const node of placed) {
    const tooltip = `${node.name}\n${node.op} (${node.kernel}): ${seconds(node.seconds)}, ${flopRate(node.flops_per_second)}`;
    chart.dot(intensity(node), node.flops_per_second, colorOf(node), tooltip, 2.5 + 22 * Math.sqrt(node.share), 0.6);
  }
  const winograd = placed.some((node) => node.kernel.startsWith("winograd-"));
  return card("Roofline",
    `One dot for each kernel, larger with its time. The dashed roof is for data in cache.${
      winograd ? " Winograd kernels skip multiplications, and may pass the roof." : ""}`,
    chart.node);
}

function memoryCards({ memory, nodes }, colorOf) {
  if (!memory) return null;
  const nodeAt = (step) => nodes[memory.steps[step].node];
  const x = withWholeTicks(linearAxis("Step", String, memory.steps.length, 1));
  const chart = new Chart(x, linearAxis("Bytes", bytes, Math.max(memory.peak_bytes, memory.arena_bytes)),
    { width: 1120, height: 230 });
  for (const { bytes: size, offset, first_step: first, last_step: last } of memory.buffers.slice(0, MOST_MARKS)) {
    if (offset == null) continue;
    chart.box([first, last + 1], [offset, offset + size], colorOf(nodeAt(first)),
      `${nodeAt(first).name}\n${bytes(size)}, steps ${first} to ${last}`, 0.45);
  }
  chart.line(memory.steps.flatMap((step, i) => [[i, step.live_bytes], [i + 1, step.live_bytes]]), "var(--ink)");
  return {
    timeline: card("Memory timeline",
      "The line is the bytes in use. Each box is a buffer, at its place in the arena, for the steps that need it.", chart.node),
    buffers: card("Buffers", null, table([
      textColumn("Made by", (buffer) => nodeAt(buffer.first_step).name),
      numberColumn("Size", (buffer) => buffer.bytes, bytes, { bar: true }),
      numberColumn("First step", (buffer) => buffer.first_step, String),
      numberColumn("Last step", (buffer) => buffer.last_step, String),
      textColumn("Needed until", (buffer) => (buffer.offset == null ? "(a result)" : nodeAt(buffer.last_step).name)),
    ], memory.buffers)),
  };
}

function differenceCards({ difference }) {
  const changes = (title, rows) => table(changeColumns(title, (row) => row.baseline_seconds, (row) => row.seconds), rows);
  return difference && [
    card("Change by operator", `Against ${difference.baseline}`, changes("Operator", difference.operators)),
    card("Change by node", null, changes("Node", difference.nodes)),
  ];
}

function profilePage(report) {
  const { roofline, memory, difference, operators } = report;
  const ranks = new Map(operators.map((row, i) => [row.op, i]));
  const colorOf = (row) => color(ranks.get(row.op));
  const flops = operators.reduce((sum, row) => sum + row.flops, 0);
  const memoryParts = memoryCards(report, colorOf);
  return [
    tiles(
      tile("A run", seconds(report.run_seconds), `mean of ${plural(report.runs, "run")}`),
      difference && tile("Against the baseline", change(report.run_seconds / difference.baseline_run_seconds),
        `from ${seconds(difference.baseline_run_seconds)}`),
      tile("In kernels", percent(report.kernel_seconds / report.run_seconds || 0), plural(report.nodes.length, "kernel")),
      roofline && tile("Arithmetic", flopRate(flops / report.run_seconds), `the peak is ${flopRate(roofline.flops_per_second)}`),
      roofline && tile("Memory bandwidth", byteRate(roofline.bytes_per_second), `${byteRate(roofline.cache_bytes_per_second)} from cache`),
      memory && tile("Buffers at the peak", bytes(memory.peak_bytes), `the arena has ${bytes(memory.arena_bytes)}`),
      deviceMemoryTile(report.device_memory),
      report.overhead != null && tile("Profiling adds", change(1 + report.overhead))),
    differenceCards(report),
    findingsCard(report.findings),
    pair(
      card("Operators", null, table([
        textColumn("Operator", (row) => row.op, { color: colorOf }),
        ...usageColumns(),
        numberColumn("Calls", (row) => row.calls, plain),
      ], operators)),
      rooflineCard(report, colorOf)),
    memoryParts?.timeline,
    card("Nodes", null, table(nodeColumns("Node"), report.nodes)),
    report.device_kernels.length > 0 && card("Device kernels", null, table(nodeColumns("Name"), report.device_kernels)),
    memoryParts?.buffers,
    notes("Notes", report.notes),
  ];
}
