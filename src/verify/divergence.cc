#include "verify/divergence.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "verify/noise.h"
#include "verify/probe.h"

namespace strop {
namespace {

constexpr size_t kNodesShown = 8;

struct Probe {
  const Value* value;
  double bytes;
};

/// The stretch of graph behind a tensor, up to the nearest tensors that were measured.
struct Stretch {
  std::vector<const Node*> nodes;
  std::vector<const Value*> sources;
};

Model seeded_copy(const Model& model) {
  Model copy = model.clone();
  seed_random_operators(copy);
  return copy;
}

class Search {
 public:
  explicit Search(const DivergenceSearch& search) : search_(search), graph_(*search.candidate.graph) {
    for (const Node& node : graph_.nodes()) positions_.emplace(&node, positions_.size());
    if (search.original == nullptr) return;
    for (const Node& node : search.original->graph->nodes()) {
      for (const Value* output : node.outputs()) {
        if (output != nullptr) original_names_.insert(output->name);
      }
    }
  }

  Divergence run() {
    const auto port = std::ranges::find(graph_.output_ports, search_.output, &Port::name);
    if (port == graph_.output_ports.end()) fail("the second model has no output '{}'", search_.output);
    const Value* output = graph_.outputs()[port - graph_.output_ports.begin()];
    Divergence found{.is_nan = search_.original == nullptr, .output = search_.output};

    const std::vector<NamedTensor> undisturbed = run_candidate({});
    measure(kernel_ends(), [&](const std::vector<NamedTensor>& outputs) {
      const NamedTensor* real = find(undisturbed, search_.output);
      if (found.notes.empty() && real != nullptr && difference_at(*real, outputs).error != 0)
        found.notes.emplace_back("reading its tensors changed the output, so the engine ran it differently meanwhile");
    });
    errors_.erase(output);
    const Value* culprit = follow_back(output);
    describe_fault(culprit, found);
    found.group = found.nodes;
    if (found.nodes.size() > 1) narrow(culprit, found);
    return found;
  }

 private:
  static const NamedTensor* find(const std::vector<NamedTensor>& tensors, const std::string& name) {
    const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
    return found == tensors.end() ? nullptr : &*found;
  }

  bool is_comparable(const Value* value) const {
    return value != nullptr && (search_.original == nullptr || original_names_.contains(value->name));
  }

  std::vector<NamedTensor> run_candidate(const std::vector<std::string>& names) const {
    Model model = seeded_copy(search_.candidate);
    expose_tensors(model, names);
    return run_once(search_.engine, std::move(model), search_.options, search_.inputs);
  }

  /// The tensors that exist in Strop's own run: those of a node that is the last in each kernel that it is part of.
  std::vector<Probe> kernel_ends() {
    const bool is_strop = search_.engine.is_in_process();
    Trace trace;
    Session(seeded_copy(search_.candidate), is_strop ? search_.options : SessionOptions{search_.options.threads})
        .run(inputs_for(graph_, search_.inputs), &trace);

    std::map<uint32_t, const Node*> by_origin;
    for (const Node& node : graph_.nodes()) {
      for (const uint32_t origin : node.origins) by_origin.emplace(origin, &node);
    }
    std::set<const Node*> inner;
    std::map<const Node*, double> ends;
    for (const TraceSpan& span : trace) {
      std::map<size_t, const Node*> nodes;
      for (const uint32_t origin : span.kernel->origins) {
        if (by_origin.contains(origin)) nodes.emplace(positions_.at(by_origin.at(origin)), by_origin.at(origin));
      }
      if (nodes.empty()) continue;
      const Node* last = nodes.rbegin()->second;
      for (const auto& [position, node] : nodes) {
        if (node != last) inner.insert(node);
      }
      ends[last] = static_cast<double>(element_count(span.kernel->output_shape)) * sizeof(float);
      largest_bytes_ = std::max(largest_bytes_, ends[last]);
    }

    std::vector<Probe> probes;
    for (const Node& node : graph_.nodes()) {
      const bool is_end = (ends.contains(&node) && !inner.contains(&node)) || !node.subgraphs().empty();
      for (const Value* value : node.outputs()) {
        if (is_end && is_comparable(value) && !value->uses().empty()) probes.push_back({value, ends[&node]});
      }
    }
    return probes;
  }

  double error_of(const NamedTensor& actual, const std::vector<NamedTensor>& expected) const {
    if (search_.original == nullptr) return has_nan(actual.tensor) ? std::numeric_limits<double>::infinity() : 0;
    const NamedTensor* namesake = find(expected, actual.name);
    return namesake == nullptr ? 0 : difference_at(*namesake, {&actual, 1}).error;
  }

  void measure(std::span<const Probe> probes, const std::function<void(const std::vector<NamedTensor>&)>& inspect) {
    do {
      std::vector<std::string> names;
      for (double bytes = 0; names.size() < probes.size(); names.push_back(probes[names.size()].value->name)) {
        bytes += probes[names.size()].bytes;
        if (bytes > search_.batch_bytes && !names.empty()) break;
      }
      std::vector<NamedTensor> expected;
      if (search_.original != nullptr) {
        Model model = seeded_copy(*search_.original);
        expose_tensors(model, names);
        expected =
            run_once({}, std::move(model), {.threads = search_.options.threads, .simplify = false}, search_.inputs);
      }
      const std::vector<NamedTensor> actual = run_candidate(names);
      inspect(actual);
      for (size_t i = 0; i < names.size(); ++i) {
        if (const NamedTensor* tensor = find(actual, names[i])) errors_[probes[i].value] = error_of(*tensor, expected);
      }
      if (const NamedTensor* output = find(actual, search_.output)) output_error_ = error_of(*output, expected);
      probes = probes.subspan(names.size());
    } while (!probes.empty());
  }

  Stretch stretch_behind(const Value* end) const {
    Stretch stretch;
    std::set<const Value*> seen{end};
    std::set<const Node*> nodes;
    for (std::vector<const Value*> pending{end}; !pending.empty();) {
      const Node* node = pending.back()->producer();
      pending.pop_back();
      if (node == nullptr || node->is("Constant") || !nodes.insert(node).second) continue;
      std::vector<Value*> operands = node->captures();
      operands.insert(operands.end(), node->inputs().begin(), node->inputs().end());
      for (const Value* operand : operands) {
        if (operand == nullptr || !seen.insert(operand).second) continue;
        (errors_.contains(operand) || operand->is_input() ? stretch.sources : pending).push_back(operand);
      }
    }
    stretch.nodes.assign(nodes.begin(), nodes.end());
    std::ranges::sort(stretch.nodes, {}, [&](const Node* node) { return positions_.at(node); });
    return stretch;
  }

  /// Tensors that were not measured count as right, except for an input that holds the NaN.
  double error_at(const Value* value) const {
    if (errors_.contains(value)) return errors_.at(value);
    const NamedTensor* input = value->is_input() ? find(search_.inputs, value->name) : nullptr;
    return input != nullptr ? error_of(*input, {}) : 0;
  }

  /// The earliest tensor from which faulty tensors lead all the way to `end`.
  const Value* follow_back(const Value* end) const {
    std::set<const Value*> seen{end};
    const Value* first = end;
    for (std::vector<const Value*> pending{end}; !pending.empty();) {
      const Value* value = pending.back();
      pending.pop_back();
      if (value->producer() == nullptr) return value;
      if (positions_.at(value->producer()) < positions_.at(first->producer())) first = value;
      for (const Value* source : stretch_behind(value).sources) {
        if (error_at(source) > search_.tolerance && seen.insert(source).second) pending.push_back(source);
      }
    }
    return first;
  }

  void describe_fault(const Value* culprit, Divergence& found) const {
    const Stretch stretch = stretch_behind(culprit);
    found.tensor = culprit->name;
    found.error = errors_.contains(culprit) ? errors_.at(culprit) : output_error_;
    found.input_error = 0;
    for (const Value* source : stretch.sources) found.input_error = std::max(found.input_error, error_at(source));
    found.nodes.clear();
    for (const Node* node : stretch.nodes)
      found.nodes.push_back({node->name.empty() && node->output() ? node->output()->name : node->name, node->op_type});
  }

  /// Opens the group. That undoes its fusion, so what it shows counts only if the group's result is still at fault.
  void narrow(const Value* culprit, Divergence& found) {
    std::vector<Probe> probes;
    for (const Node* node : stretch_behind(culprit).nodes) {
      for (const Value* value : node->outputs()) {
        if (is_comparable(value) && !value->uses().empty()) probes.push_back({value, largest_bytes_});
      }
    }
    errors_.erase(culprit);
    measure(probes, [](const auto&) {});
    if ((errors_.contains(culprit) ? errors_.at(culprit) : output_error_) <= search_.tolerance) {
      found.notes.emplace_back("the fault goes away when these nodes run apart, so it lies in their fusion");
      return;
    }
    describe_fault(follow_back(culprit), found);
    if (found.nodes.size() > 1) found.notes.emplace_back("the models share no tensor between these nodes");
  }

  const DivergenceSearch& search_;
  const Graph& graph_;
  std::map<const Node*, size_t> positions_;
  std::set<std::string> original_names_;
  std::map<const Value*, double> errors_;
  double output_error_ = 0;
  double largest_bytes_ = 0;
};

std::string list_nodes(const std::vector<SourceNode>& nodes) {
  std::vector<std::string> names;
  for (const SourceNode& node : std::span(nodes).first(std::min(nodes.size(), kNodesShown)))
    names.push_back(fmt::format("{} '{}'", node.op_type, node.name));
  if (nodes.size() > kNodesShown) names.push_back(fmt::format("and {} more", nodes.size() - kNodesShown));
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

Divergence find_divergence(const DivergenceSearch& search) {
  if (!search.engine.file.empty()) fail("the tensors inside an engine's own file cannot be read");
  return Search(search).run();
}

std::string to_text(const Divergence& found) {
  Table table("<<");
  const std::string place = found.nodes.empty()       ? "no node: it is an input or a constant"
                            : found.nodes.size() == 1 ? list_nodes(found.nodes)
                                                      : "within the group " + list_nodes(found.nodes);
  table.add_row({found.is_nan ? "First NaN" : "First difference", place});
  table.add_row({"Tensor", fmt::format("'{}', on the way to output '{}'", found.tensor, found.output)});
  if (!found.is_nan) {
    const std::string error = std::isinf(found.error) ? "unbounded" : fmt::format("{:.1e}", found.error);
    table.add_row({"Error", fmt::format("{}, from at most {:.1e} in what it reads", error, found.input_error)});
  }
  if (found.group.size() > found.nodes.size()) table.add_row({"Found by opening", list_nodes(found.group)});
  for (const std::string& note : found.notes) table.add_row({"Note", note});
  return table.str("") + "\n";
}

}  // namespace strop
