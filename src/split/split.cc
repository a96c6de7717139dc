#include "split/split.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/log.h"
#include "base/text.h"
#include "graph/copy.h"
#include "io/files.h"
#include "io/onnx.h"
#include "ops/infer.h"
#include "optimize/census.h"
#include "rewrite/functions.h"
#include "split/cuts.h"
#include "split/pieces.h"
#include "targets/placement.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

/// Each trial that runs out of memory cuts a quarter finer.
constexpr int kMaxTrials = 8;

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

/// Makes a model of each group.
class Extractor {
 public:
  Extractor(const Model& model, const Cuts& cuts) : model_(model), graph_(*model.graph), cuts_(cuts) {
    for (size_t i = 0; i < graph_.inputs().size(); ++i) ports_[graph_.inputs()[i]] = graph_.input_ports[i];
    for (const auto* ports : {&graph_.input_ports, &graph_.output_ports}) {
      for (const Port& port : *ports) names_.insert(port.name);
    }
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      const Value* output = graph_.outputs()[i];
      if (output->fact.dtype != DType::kUndefined)
        ports_.try_emplace(output, make_port(*output, graph_.output_ports[i].name));
    }
    for (size_t i = 0; i < cuts.groups().size(); ++i) {
      for (const Node* node : cuts.groups()[i]) {
        piece_of_[node] = i;
        for (const Value* input : tensors_read_by(*node)) last_reader_[input] = i;
      }
    }
  }

  Pieces run() {
    Pieces pieces{.inputs = names_of(graph_.input_ports), .outputs = names_of(graph_.output_ports)};
    for (size_t i = 0; i < cuts_.groups().size(); ++i) pieces.models.push_back(extract(i));
    return pieces;
  }

 private:
  /// Only sizes that are numbers or plain names can be declared.
  static Port make_port(const Value& value, std::string name) {
    Port port{.name = std::move(name), .declared = value.fact.type()};
    for (size_t axis = 0; port.declared.shape && axis < port.declared.rank(); ++axis) {
      Dim& dim = (*port.declared.shape)[axis];
      if (!dim.is_constant() && dim.name().empty()) dim = Dim::unknown();
    }
    return port;
  }

  const Port& port_of(const Value* value) {
    if (ports_.contains(value)) return ports_[value];
    if (value->fact.dtype == DType::kUndefined) {
      fail("the tensor '{}' would pass between pieces, and its type is not known", value->name);
    }
    std::string name = value->name.empty() ? "tensor" : value->name;
    while (!names_.insert(name).second) name += "_";
    return ports_[value] = make_port(*value, std::move(name));
  }

  /// Gives the piece a value that it reads: an earlier piece's as an input, and a weight as a copy.
  Value* supply(const Value* value, Graph& piece, ValueMap& map) {
    if (map.contains(value)) return map[value];
    if (value->is_constant()) return map[value] = piece.add_constant(value->fact.value, value->name);
    if (!cuts_.is_weight(value)) return map[value] = piece.add_input(port_of(value));
    copy(*value->producer(), piece, map);
    return map[value];
  }

  void copy(const Node& node, Graph& piece, ValueMap& map) {
    for (const Value* input : tensors_read_by(node)) supply(input, piece, map);
    copy_node(node, piece, nullptr, map);
  }

  Model extract(size_t index) {
    Model model;
    model.ir_version = model_.ir_version;
    model.opsets = model_.opsets;
    model.functions = model_.functions;
    model.extra_fields = model_.extra_fields;
    model.source_nodes = model_.source_nodes;
    Graph& piece = *model.graph;
    piece.name = fmt::format("{}_{}", graph_.name, index);
    ValueMap map;
    for (const Value* input : graph_.inputs()) {
      if (index == 0 && !last_reader_.contains(input)) supply(input, piece, map);
    }
    for (const Node* node : cuts_.groups()[index]) copy(*node, piece, map);

    const auto give = [&](const Port& port, const Value* value) {
      if (std::ranges::count(piece.output_ports, port.name, &Port::name) == 0)
        piece.add_output(port, supply(value, piece, map));
    };
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      const auto maker = piece_of_.find(graph_.outputs()[i]->producer());
      if ((maker != piece_of_.end() ? maker->second : cuts_.groups().size() - 1) == index) {
        give(graph_.output_ports[i], graph_.outputs()[i]);
      }
    }
    for (const Node* node : cuts_.groups()[index]) {
      for (const Value* output : node->outputs()) {
        const auto reader = last_reader_.find(output);
        if (reader != last_reader_.end() && reader->second > index && !cuts_.is_weight(output))
          give(port_of(output), output);
      }
    }
    return model;
  }

  const Model& model_;
  const Graph& graph_;
  const Cuts& cuts_;
  std::unordered_map<const Value*, Port> ports_;
  std::set<std::string> names_;
  std::unordered_map<const Node*, size_t> piece_of_;
  std::unordered_map<const Value*, size_t> last_reader_;
};

/// Why the pieces do not run on generated inputs, or an empty string.
std::string trial_failure(const Model& model, const Cuts& cuts, size_t memory_limit) {
  Pieces pieces = Extractor(model, cuts).run();
  pieces.memory_limit = memory_limit;
  try {
    const Inputs generated = make_inputs(model, {});
    std::vector<NamedTensor> inputs;
    for (size_t i = 0; i < pieces.inputs.size(); ++i) inputs.push_back({pieces.inputs[i], generated.tensors[i]});
    run_pieces(pieces, std::move(inputs), pieces.outputs, {});
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

/// The estimate cannot know what a kernel needs besides, so the pieces are run, and cut finer until they fit.
Cuts fit_to_memory(const Model& model, const Cuts& coarse, size_t limit, SplitReport& report) {
  size_t budget = limit;
  for (int trial = 1;; ++trial, budget = budget / 4 * 3) {
    Cuts cuts = coarse;
    cuts.within_memory(budget);
    const std::vector<size_t> estimates = cuts.memory_estimates();
    if (const auto largest = std::ranges::max_element(estimates); *largest > limit) {
      fail("{} alone needs about {}, which is over the memory limit of {}",
           describe(*cuts.groups()[largest - estimates.begin()].front()), format_bytes(static_cast<double>(*largest)),
           format_bytes(static_cast<double>(limit)));
    }
    const std::string failure = trial_failure(model, cuts, limit);
    if (failure.empty()) return cuts;
    log(LogLevel::kInfo, "{} do not run: {}", plural(estimates.size(), "piece"), failure);
    if (const std::string other = trial == 1 ? trial_failure(model, cuts, 0) : ""; !other.empty()) {
      report.warnings.push_back(fmt::format("The pieces fit by estimate only, since they cannot be run: {}", other));
      return cuts;
    }
    if (trial == kMaxTrials) fail("no cut was found that fits: {}", failure);
  }
}

/// Leaves no piece of an earlier split to be taken for one of this.
void prepare_folder(const std::string& folder) {
  std::error_code error;
  if (is_split(folder)) {
    for (const std::string& file : piece_files(folder)) {
      fs::remove(file, error);
      fs::remove(file + ".data", error);
    }
    fs::remove(fs::path(folder) / kManifestName, error);
  } else if (fs::create_directories(folder, error); !error && !fs::is_empty(folder, error)) {
    fail("the folder '{}' holds other files", folder);
  }
  if (error) fail("cannot use the folder '{}': {}", folder, error.message());
}

}  // namespace

SplitReport split(Model model, const std::string& folder, const SplitOptions& options) {
  if (options.at.empty() && !options.target && options.memory_limit == 0) {
    fail("say where to cut: at tensors, under a memory limit, or for a target");
  }
  SplitReport report{.memory_limit = options.memory_limit};
  fix_input_shapes(model, options.sizes);
  inline_functions(model, Consumer::kFile);
  infer(*model.graph);
  Model sized = model.clone();
  try {
    report.assumed = fix_every_size(sized, {});
  } catch (const Error& error) {
    report.warnings.push_back(fmt::format("The tensors' sizes are not known: {}", error.what()));
  }
  infer(*sized.graph);

  Cuts coarse(*model.graph, *sized.graph);
  coarse.at_tensors(options.at);
  if (coarse.groups().empty()) fail("the model computes nothing from its inputs, so there is nothing to cut");
  if (options.target) coarse.between_sides(*options.target);
  const Cuts cuts = options.memory_limit > 0 ? fit_to_memory(model, coarse, options.memory_limit, report) : coarse;
  const Pieces pieces = Extractor(model, cuts).run();
  const std::vector<size_t> estimates = cuts.memory_estimates();

  prepare_folder(folder);
  report.inputs = pieces.inputs;
  report.outputs = pieces.outputs;
  for (size_t i = 0; i < pieces.models.size(); ++i) {
    const Model& piece = pieces.models[i];
    const Census census = take_census(piece);
    PieceSummary& summary = report.pieces.emplace_back(
        PieceSummary{fmt::format("piece_{}.onnx", i), "", census.nodes, census.weight_bytes, estimates[i],
                     names_of(piece.graph->input_ports), names_of(piece.graph->output_ports)});
    if (options.target) summary.side = cuts.is_accelerated(cuts.groups()[i], *options.target) ? "accelerator" : "host";
    write_model(piece, fs::path(folder) / summary.file);
  }
  write_file(fs::path(folder) / kManifestName, to_json(report));
  return report;
}

}  // namespace strop
