// Finds what each kernel reads, in the terms of the model rather than of the plan's layouts.

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "graph/walk.h"
#include "measure/profile/parts.h"
#include "rewrite/prepare.h"
#include "rewrite/simplify.h"

namespace strop {
namespace {

void settle_shapes(Model& model, const Setup& setup) {
  SizeOptions sizes;
  for (const InputUsed& input : setup.inputs) {
    if (!is_container(input.dtype)) sizes.shapes[input.name] = input.shape;
  }
  fix_input_shapes(model, sizes, true);
  prepare_for_engine(model, false);
  simplify(model, {.level = Level::kBasic, .consumer = Consumer::kEngine});
}

/// `group` is in the order of the graph.
void describe_group(const std::vector<const Node*>& group, NodeProfile& profile) {
  if (const Value* result = group.back()->output()) profile.output_dtype = result->fact.dtype;
  if (profile.is_copy() && profile.kernel != "reference") return;  // It reads one operand, or a part of one.
  std::set<const Value*> known;
  for (const Node* node : group) {
    for (const Value* input : node->inputs()) {
      if (input == nullptr || !known.insert(input).second || !input->fact.has_static_shape()) continue;
      profile.inputs.push_back({input->fact.dtype, to_shape(input->fact.dims()), input->is_constant()});
    }
    known.insert(node->outputs().begin(), node->outputs().end());
  }
}

}  // namespace

void describe_operands(Model model, ProfileReport& report) {
  try {
    settle_shapes(model, report.setup);
  } catch (const Error& error) {
    report.notes.push_back(fmt::format("The nodes' inputs are not listed: {}", error.what()));
    return;
  }
  std::vector<const Node*> nodes;
  std::multimap<uint32_t, size_t> positions_by_origin;
  for_each_node(model, [&](const Node& node) {
    for (const uint32_t origin : node.origins) positions_by_origin.emplace(origin, nodes.size());
    nodes.push_back(&node);
  });

  for (NodeProfile& profile : report.nodes) {
    std::set<size_t> positions;
    for (const uint32_t origin : profile.origins) {
      for (auto [at, end] = positions_by_origin.equal_range(origin); at != end; ++at) positions.insert(at->second);
    }
    std::vector<const Node*> group;
    for (const size_t position : positions) group.push_back(nodes[position]);
    if (!group.empty()) describe_group(group, profile);
  }
}

}  // namespace strop
