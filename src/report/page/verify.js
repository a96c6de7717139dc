// The page of `strop verify`.

function divergenceCard({ kind, output, tensor, nodes, group, error, input_error: inputError, notes: remarks }) {
  const list = (entries) => entries.map((node) => `${node.name} (${node.op})`).join(", ");
  return card(kind === "nan" ? "The first NaN" : "The first difference", null, facts([
    ["At", list(nodes)],
    ["In the group", group.length > nodes.length && list(group)],
    ["Tensor", tensor],
    ["Its error", error != null && relativeError(error)],
    ["Its inputs' error", inputError != null && relativeError(inputError)],
    ["Reaches", output],
    ...remarks.map((remark) => ["Note", remark]),
  ]));
}

function verifyPage(report) {
  const outputs = report.runs.flatMap((run, i) => run.outputs.map((output) => ({ ...output, run, number: i + 1 })));
  // JSON has no infinity: an error that is null is larger than any other.
  const errorOf = (output) => output.error ?? Infinity;
  const showError = (error) => (error === Infinity ? "infinite" : relativeError(error));
  const worst = outputs.length > 0 && outputs.reduce((a, b) => (errorOf(b) > errorOf(a) ? b : a));
  const inputsOf = ({ run }) => [run.generated ? "generated" : "given", assumedSizes(run.assumed)].filter(Boolean).join(", ");
  return [
    tiles(
      tile("Verdict", report.verdict, `in ${plural(report.runs.length, "run")}`, VERDICT_TONES[report.verdict]),
      worst && tile("Largest error", showError(errorOf(worst)), `at ${worst.name}`),
      worst && tile("Allowed there", relativeError(worst.tolerance), "relative to the output's scale")),
    report.divergence && divergenceCard(report.divergence),
    notes("Notes", report.notes),
    worst && card("Outputs", null, table([
      textColumn("Output", (output) => output.name),
      numberColumn("Run", (output) => output.number, String),
      textColumn("Inputs", inputsOf),
      numberColumn("Error", errorOf, showError),
      numberColumn("Allowed", (output) => output.tolerance, relativeError),
      numberColumn("Noise", (output) => output.noise, relativeError),
      textColumn("Verdict", (output) => output.verdict, { tone: (output) => VERDICT_TONES[output.verdict] }),
      textColumn("Note", (output) => output.note, { prose: true }),
    ], outputs)),
  ];
}
