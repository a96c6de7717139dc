// Draws the report that the page holds.

const PAGES = { bench: benchPage, compare: comparePage, profile: profilePage, tune: tunePage, verify: verifyPage };

function subtitle({ engine, endpoint, device, instruction_set: instructions, precision, threads }) {
  if (engine?.name === "trace") return "The summary of a trace";
  return [
    typeof engine === "object" ? `${engine.name} ${engine.version}` : engine,
    endpoint?.url,
    device === "cpu" && instructions ? `cpu (${instructions})` : device,
    precision,
    threads > 0 && plural(threads, "thread"),
  ].filter(Boolean).join(" · ");
}

function setupCard({ model, inputs, assumed, seed, machine, gpu }) {
  const describe = (input) => `${input.name}: ${input.dtype} ${dimensions(input.shape) ?? ""}${input.generated ? ", generated" : ""}`;
  return (inputs?.length > 0 || machine != null) && card("Setup", null, facts([
    ["Model", model],
    ...inputs.map((input, i) => [i === 0 ? "Inputs" : "", describe(input)]),
    ["Assumed", assumedSizes(assumed)],
    ["Seed", String(seed)],
    ["Processor", machine && `${machine.cpu}, ${machine.available_cores} of ${plural(machine.logical_cpus, "logical CPU")}`],
    ["Memory", machine && bytes(machine.memory_bytes)],
    ["System", machine?.system],
    ["Governor", machine?.governor],
    ["GPU", gpu && `${gpu.name}, driver ${gpu.driver}, ${gpu.sm_mhz ?? "?"} MHz, ${gpu.celsius ?? "?"} °C`],
  ]));
}

function deviceMemoryTile(use) {
  return use != null && tile("GPU memory", bytes(use.peak_bytes), `${bytes(use.weight_bytes)} of weights, ${bytes(use.arena_bytes)} of arenas`);
}

function draw(report) {
  const command = report.format.replace("strop.", "");
  const name = report.model?.split("/").pop() ?? "Verification";
  document.title = `${name} · strop ${command}`;
  fill(document.querySelector("main"), {}, [
    element("header", {}, element("p", { class: "command" }, `strop ${command}`), element("h1", {}, name), quiet(subtitle(report))),
    (report.black_box ? blackBoxPage : PAGES[command])(report),
    setupCard(report),
    element("footer", {}, `Written by Strop ${report.strop_version}.`),
  ]);
}

draw(JSON.parse(document.getElementById("report").textContent));
