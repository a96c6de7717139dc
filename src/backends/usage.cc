#include "backends/usage.h"

#include "ops/movement.h"

namespace strop {

UsageMap analyse_usage(const Region& region, bool (*joins_chains)(const Node&)) {
  UsageMap usage;
  const auto usage_of = [&](const Value* value) -> Usage& {
    return usage.try_emplace(value, Usage{.slot = static_cast<uint32_t>(usage.size())}).first->second;
  };
  // For each value, the last node of the one chain that all its readers belong to, or null if there is no such chain.
  std::unordered_map<const Value*, const Node*> chain_ends;
  const auto read = [&](const Value* value, const Node* chain_end) {
    ++usage_of(value).readers;
    const auto [entry, is_first] = chain_ends.try_emplace(value, chain_end);
    if (entry->second != chain_end) entry->second = nullptr;
  };

  for (const Value* output : region.outputs) {
    read(output, nullptr);
    usage_of(output).leaves_region = true;
  }
  for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) {
    for (const Value* output : (*node)->outputs()) {
      if (output != nullptr) usage_of(output).stays_in_chain = chain_ends[output] != nullptr;
    }
    const Node* chain_end = nullptr;
    if (joins_chains(**node))
      chain_end = chain_ends[(*node)->output()] != nullptr ? chain_ends[(*node)->output()] : *node;
    for (const Value* input : (*node)->inputs()) {
      if (input == nullptr) continue;
      if (Usage& of_input = usage_of(input); (*node)->as<Concat>() != nullptr && (*node)->output() != nullptr)
        of_input.concat = *node;
      if (!(*node)->op->reads_only_shapes) read(input, chain_end);
    }
  }
  return usage;
}

}  // namespace strop
