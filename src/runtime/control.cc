#include "runtime/control.h"

namespace strop {
namespace {

// A loop's trip count and condition come before the values that it carries, and its body gives the condition first.
constexpr size_t kLoopControls = 2;

}  // namespace

bool is_control_flow(const Node& node) { return node.is("If") || node.is("Loop") || node.is("Scan"); }

bool carries_input(const Node& node, size_t i) {
  if (node.is("Loop")) return i >= kLoopControls && i < node.inputs().size();
  // Before opset 9, the states are cut into samples.
  return node.is("Scan") && node.version >= 9 &&
         node.attributes.integer("num_scan_inputs", 0) < std::ssize(node.inputs()) - static_cast<int64_t>(i);
}

std::optional<size_t> carried_output(const Node& node, size_t i) {
  if (node.is("Loop")) return carries_input(node, i + 1) ? std::optional(i - 1) : std::nullopt;
  return node.is("If") || carries_input(node, i) ? std::optional(i) : std::nullopt;
}

bool steers(const Use& use) {
  const Node& node = *use.node;
  if (!node.is_sink()) return node.is("If") || (node.is("Loop") && use.index < kLoopControls);
  const Node* owner = node.graph().owner();
  return owner != nullptr && owner->is("Loop") && use.index == 0;
}

}  // namespace strop
