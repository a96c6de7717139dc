#include "targets/target.h"

#include <algorithm>
#include <filesystem>

#include "io/files.h"

namespace strop {
namespace {

constexpr ShippedTarget kShipped[] = {
#include "shipped_targets.inc"
};

std::string shipped_names() {
  std::string names;
  for (const ShippedTarget& target : kShipped) names += fmt::format("{}{}", names.empty() ? "" : ", ", target.name);
  return names;
}

}  // namespace

std::string_view name_of(Placement placement) {
  constexpr std::string_view kNames[] = {"accelerated", "fallback", "rejected"};
  return kNames[static_cast<size_t>(placement)];
}

Ruling Target::judge(const Node& node) const {
  const std::string op = operator_name(node);
  const auto listed = operators.find(op);
  Ruling ruling{listed != operators.end() ? listed->second : unlisted};
  if (ruling.placement != Placement::kAccelerated) {
    ruling.reason = listed != operators.end() ? fmt::format("listed as {}", name_of(ruling.placement)) : "not listed";
  }
  for (const Limit& limit : limits) {
    if (limit.otherwise <= ruling.placement) continue;
    if (!limit.operators.empty() && std::ranges::count(limit.operators, op) == 0) continue;
    if (std::optional<std::string> reason = limit.condition.breach(node)) ruling = {limit.otherwise, *reason};
  }
  return ruling;
}

int Target::nearest_opset(int opset) const {
  return highest_opset == 0 || opset == 0 ? opset : std::clamp(opset, lowest_opset, highest_opset);
}

std::span<const ShippedTarget> shipped_targets() { return kShipped; }

std::string_view shipped_target_text(std::string_view name) {
  const auto* found = std::ranges::find(kShipped, name, &ShippedTarget::name);
  if (found == std::end(kShipped)) fail("'{}' is not one of Strop's targets: {}", name, shipped_names());
  return found->text;
}

Target load_target(const std::string& name_or_path) {
  if (std::ranges::count(kShipped, name_or_path, &ShippedTarget::name) > 0) {
    return parse_target(shipped_target_text(name_or_path), name_or_path);
  }
  if (std::error_code ignored; !std::filesystem::exists(name_or_path, ignored)) {
    fail("the target '{}' is neither a file nor one of {}", name_or_path, shipped_names());
  }
  const SharedBytes file = map_file(name_or_path);
  try {
    return parse_target(file.view, std::filesystem::path(name_or_path).stem());
  } catch (const Error& error) {
    fail("{}: {}", name_or_path, error.what());
  }
}

}  // namespace strop
