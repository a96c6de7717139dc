#include "runtime/fallback.h"

#include <algorithm>

#include "base/log.h"
#include "runtime/quiet_repeats.h"

namespace strop {
namespace {

constexpr size_t kMostReasons = 12;

struct Tally {
  void add(std::span<const Placement> placements) {
    for (const Placement& placement : placements) {
      nodes += placement.region.nodes.size();
      for (const Assignment& fallback : placement.fallbacks) {
        const auto group = std::ranges::find_if(groups, [&](const auto& each) {
          return each.first->node->op_type == fallback.node->op_type && each.first->reason == fallback.reason;
        });
        ++(group != groups.end() ? *group : groups.emplace_back(&fallback, 0)).second;
        ++left;
      }
      for (const Placement::Body& body : placement.bodies) add(body.placements);
    }
  }

  size_t nodes = 0;
  size_t left = 0;
  /// The first fallback of each operator and reason, and how many there are.
  std::vector<std::pair<const Assignment*, size_t>> groups;
};

}  // namespace

void announce_fallback(std::span<const Placement> placements, const Backend& backend, bool allowed) {
  Tally tally;
  tally.add(placements);
  if (tally.left == 0) return;
  std::string text = fmt::format("{} leaves {} of {} nodes to the CPU:", backend.name(), tally.left, tally.nodes);
  for (const auto& [first, count] : std::span(tally.groups).first(std::min(tally.groups.size(), kMostReasons))) {
    text += fmt::format("\n  {}{}: {}", describe(*first->node), count > 1 ? fmt::format(" and {} more", count - 1) : "",
                        first->reason);
  }
  if (tally.groups.size() > kMostReasons)
    text += fmt::format("\n  'strop inspect --device {}' lists the rest", backend.name());
  if (!allowed) fail("fallback is off, but {}", text);
  if (!QuietRepeats::is_repeat(text)) log(LogLevel::kWarning, "{}", text);
}

std::unique_ptr<Program> compile_region(const Region& region, Backend*& backend, std::span<Backend* const> backends,
                                        std::string* failure) {
  const auto takes_all = [&](const Backend* other) {
    return std::ranges::none_of(region.nodes, [&](const Node* node) { return other->refusal(*node).has_value(); });
  };
  for (;;) {
    try {
      return backend->compile(region);
    } catch (const Error& error) {
      const auto own = std::ranges::find(backends, backend);
      if (own == backends.end() || is_device(backend)) throw;
      const auto next = std::find_if(own + 1, backends.end(), takes_all);
      if (next == backends.end()) throw;
      backend = *next;
      if (failure != nullptr) *failure = error.what();
      if (failure == nullptr) log(LogLevel::kWarning, "{}; that region runs on {}", error.what(), backend->name());
    }
  }
}

}  // namespace strop
