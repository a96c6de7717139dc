#include "verify/verify.h"

#include <algorithm>

#include "verify/baseline.h"

namespace strop {
namespace {

/// Where the candidate has fixed a size that is free in the original, only that size can be compared.
void narrow_inputs(Model& original, const Graph& candidate, const CheckOptions& options) {
  Graph& graph = *original.graph;
  SizeOptions named;
  for (const Port& wanted : candidate.input_ports) {
    const auto port = std::ranges::find(graph.input_ports, wanted.name, &Port::name);
    if (port == graph.input_ports.end()) {
      if (wanted.default_value || wanted.is_optional) continue;
      fail("the second model needs the input '{}', which the first lacks", wanted.name);
    }
    std::optional<Dims>& dims = port->declared.shape;
    if (!wanted.declared.shape) continue;
    if (!dims) dims = wanted.declared.shape;
    if (!may_equal(*dims, *wanted.declared.shape)) {
      fail("input '{}' is {} in the first model, but {} in the second", wanted.name, describe(port->declared),
           describe(wanted.declared));
    }
    for (size_t axis = 0; axis < dims->size(); ++axis) {
      const Dim& size = wanted.declared.dims()[axis];
      const std::string name((*dims)[axis].name());
      if (!size.is_constant() || (options.sizes.dims.contains(name) && options.sizes.dims.at(name) == size)) continue;
      if (name.empty()) (*dims)[axis] = size;
      if (!name.empty()) named.dims.emplace(name, size.value());
    }
    graph.inputs()[port - graph.input_ports.begin()]->fact = port->declared;
  }
  fix_input_shapes(original, named);
}

/// Explains the first output that differs, or else the first that holds a NaN.
void explain(Verification& verification, const Baseline& baseline, DivergenceSearch search) {
  for (const Model* original : {search.original, static_cast<const Model*>(nullptr)}) {
    for (size_t run = 0; run < verification.runs.size(); ++run) {
      for (const OutputCheck& output : verification.runs[run].outputs) {
        if (original != nullptr ? output.verdict != Verdict::kDifferent : !output.has_nan) continue;
        if (output.failed_to_run) return;
        search.original = original;
        search.inputs = baseline.inputs_of(run);
        search.output = output.name;
        search.tolerance = output.tolerance;
        try {
          verification.divergence = find_divergence(search);
        } catch (const Error& error) {
          verification.notes.push_back(fmt::format("the node at fault was not found: {}", error.what()));
        }
        return;
      }
    }
  }
}

}  // namespace

Verification verify(const Model& original, const Model& candidate, const CheckOptions& options,
                    const SessionOptions& engine, const EngineChoice& choice) {
  Model narrowed = original.clone();
  narrow_inputs(narrowed, *candidate.graph, options);
  Baseline baseline(std::move(narrowed), options);
  if (!baseline.load_error().empty()) fail("{}", baseline.load_error());
  SessionOptions settings = engine;
  if (settings.threads == 0) settings.threads = options.threads;
  if (choice.name != "strop") settings.simplify = true;  // Another engine is checked as people run it.
  Verification verification = baseline.compare(candidate, settings, Baseline::Kinship::kStranger, choice);
  explain(verification, baseline,
          {.original = &original, .candidate = candidate, .engine = choice, .options = settings});
  return verification;
}

std::string_view name_of(Verdict verdict) {
  constexpr std::string_view kNames[] = {"same", "inconclusive", "different"};
  return kNames[static_cast<size_t>(verdict)];
}

}  // namespace strop
