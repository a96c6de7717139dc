// Says what holds a model back, and what to try.

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "base/text.h"
#include "measure/profile/parts.h"
#include "measure/text.h"

namespace strop {
namespace {

constexpr size_t kNamesShown = 3;

// The least share of the time that makes a finding. Fallbacks and copies are waste, so a little is worth a word.
constexpr double kWasteShare = 0.05;
constexpr double kLargeShare = 0.3;
// Past this part of the peak, a better kernel has little to gain.
constexpr double kNearPeak = 0.6;
// A kernel this short takes about as long as starting it does.
constexpr double kTinyKernelSeconds = 2e-6;
// An outsized buffer leaves the caches, and is several times the typical one.
constexpr size_t kOutsizedBytes = 8'000'000;
constexpr size_t kOutsizedFactor = 4;

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (names.size() < kNamesShown && std::ranges::count(names, name) == 0) names.push_back(name);
}

/// Some of the nodes together, with the names and types of the slowest.
struct Group {
  Usage usage;
  std::vector<std::string> names;
  std::vector<std::string> types;

  std::string take() const {
    return fmt::format("take {} of the time (most in {})", percent(usage.share), fmt::join(types, ", "));
  }
};

class Diagnosis {
 public:
  explicit Diagnosis(const ProfileReport& report) : report_(report), claimed_(report.nodes.size()) {}

  std::vector<Finding> findings() && {
    fallbacks();
    transfers();
    copies();
    if (report_.roofline) {
      small_batch(*report_.roofline);
      compute_bound(*report_.roofline);
      data_movement(*report_.roofline);
    } else {
      hot_operator();
    }
    between_kernels();
    std::ranges::stable_sort(findings_, std::greater(), &Finding::share);
    outsized_tensor();
    return std::move(findings_);
  }

 private:
  /// A node belongs to the first group that wants it, so that no time is blamed twice.
  Group claim(const std::function<bool(const NodeProfile&)>& wanted) {
    Group group;
    for (size_t i = 0; i < report_.nodes.size(); ++i) {
      const NodeProfile& node = report_.nodes[i];
      if (claimed_[i] || !wanted(node)) continue;
      claimed_[i] = true;
      group.usage += node.usage;
      add_once(group.names, node.name);
      add_once(group.types, node.op);
    }
    return group;
  }

  void add(std::string kind, const Group& group, std::string message, std::string next_step) {
    findings_.push_back({std::move(kind), group.usage.share, std::move(message), std::move(next_step), group.names});
  }

  void fallbacks() {
    if (const Group plain = claim([](const NodeProfile& node) { return node.kernel == "reference"; });
        plain.usage.share >= kWasteShare) {
      add("fallback", plain, fmt::format("Reference kernels, which have one thread and no vectors, {}.", plain.take()),
          "Export these nodes in float32 with constant parameters, or move them out of the model. "
          "'strop compare' shows whether another engine does better.");
    }
    const auto on_host = [](const NodeProfile& node) { return node.kernel == "CPUExecutionProvider"; };
    if (std::ranges::all_of(report_.nodes, on_host)) return;
    if (const Group left = claim(on_host); left.usage.share >= kWasteShare) {
      add("fallback", left, fmt::format("Nodes that the provider left to the CPU {}.", left.take()),
          "Fix the input shapes with 'strop optimize --shape', which folds shape arithmetic away, and replace "
          "the operators that remain.");
    }
  }

  void transfers() {
    const Group group =
        claim([](const NodeProfile& node) { return node.kernel == "to the device" || node.kernel == "to the host"; });
    if (group.usage.share < kWasteShare) return;
    add("transfers", group,
        fmt::format("Copies between the host and the GPU take {} of the time, for {} a run.",
                    percent(group.usage.share), format_bytes(group.usage.cost.bytes)),
        "Keep inputs and outputs on the GPU. 'strop inspect --device cuda' lists each copy, and any fallback that "
        "causes one.");
  }

  void copies() {
    const Group group = claim(&NodeProfile::is_copy);
    if (group.usage.share < kWasteShare) return;
    add("copies", group, fmt::format("Copies, conversions and changes of layout {}.", group.take()),
        "Keep one layout and one element type around these nodes, and take inputs and outputs in that layout.");
  }

  void small_batch(const Roofline& roofline) {
    const std::string next_step =
        "Run several inputs at once: give the model a free batch dimension, and profile it "
        "with a larger one (--dim or --shape).";
    const Group group = claim([&](const NodeProfile& node) {
      return node.usage.cost.matrix_flops > 0 && !roofline.is_compute_bound(node.usage.cost) &&
             node.input_bytes(true) > node.input_bytes(false);
    });
    if (group.usage.share >= kLargeShare) {
      add("small-batch", group,
          fmt::format("The batch is too small: products that wait for their weights {}. They do {:.2g} FLOPs a byte, "
                      "and this machine could do {:.2g}.",
                      group.take(), group.usage.cost.flops / group.usage.cost.bytes,
                      roofline.flops_per_second / roofline.bytes_per_second),
          next_step);
      return;
    }
    const Group tiny =
        claim([](const NodeProfile& node) { return node.usage.seconds < kTinyKernelSeconds * node.usage.calls; });
    if (tiny.usage.share < kLargeShare) return;
    add("small-batch", tiny,
        fmt::format("The batch is too small: kernels shorter than {} {}.", format_seconds(kTinyKernelSeconds),
                    tiny.take()),
        next_step);
  }

  void compute_bound(const Roofline& roofline) {
    const Group group = claim([&](const NodeProfile& node) { return roofline.is_compute_bound(node.usage.cost); });
    if (group.usage.share < kLargeShare) return;
    const double reached = group.usage.flops_per_second() / roofline.flops_per_second;
    add("compute-bound", group,
        fmt::format("Compute-bound kernels {}, at {}, which is {} of the peak.", group.take(),
                    format_count(group.usage.flops_per_second(), "FLOP/s"), percent(reached)),
        reached >= kNearPeak
            ? "Only more cores (--threads) or less arithmetic will help much: a smaller input or a smaller model."
            : "There is room below the peak. Check that the machine is otherwise idle, then try a larger batch or "
              "fewer threads, and see 'strop compare'.");
  }

  void data_movement(const Roofline& roofline) {
    const Group group = claim([](const NodeProfile& node) { return node.usage.cost.bytes > 0; });
    if (group.usage.share < kLargeShare) return;
    add("data-movement", group,
        fmt::format(
            "Kernels that do little arithmetic for the data that they move {}, at {}/s. Main memory gives {}/s.",
            group.take(), format_bytes(group.usage.bytes_per_second()), format_bytes(roofline.bytes_per_second)),
        "Make these tensors smaller, so that they stay in cache: a smaller batch, or an input cut into tiles.");
  }

  /// All that can be said without a roofline.
  void hot_operator() {
    if (report_.operators.empty()) return;
    const std::string& op = report_.operators.front().op;
    const Group group = claim([&](const NodeProfile& node) { return node.op == op; });
    if (group.usage.share < kLargeShare) return;
    add("hot-operator", group, fmt::format("{} takes {} of the time.", op, percent(group.usage.share)),
        report_.setup.device.starts_with("cuda") ? "Try a larger batch, which fills more of the GPU. 'strop tune "
                                                   "--device cuda' finds which precisions are faster "
                                                   "and accurate enough."
                                                 : "Profile the model on Strop's CPU engine, which counts FLOPs and "
                                                   "bytes, to see how near the machine's limits "
                                                   "these nodes are.");
  }

  void between_kernels() {
    const double outside = report_.run_seconds > 0 ? 1 - report_.kernel_seconds / report_.run_seconds : 0;
    if (outside < kLargeShare) return;
    findings_.push_back({"between-kernels", outside,
                         fmt::format("{} of a run is spent outside kernels: on control flow, planning, allocation and "
                                     "the profiler itself.",
                                     percent(outside)),
                         "Give each run more work, and avoid loops and sizes that depend on the data."});
  }

  void outsized_tensor() {
    const MemoryProfile& memory = report_.memory;
    if (memory.buffers.size() < 2) return;
    const MemoryProfile::Buffer& largest = memory.buffers.front();
    const size_t median = memory.buffers[memory.buffers.size() / 2].bytes;
    const double share = static_cast<double>(largest.bytes) / static_cast<double>(memory.peak().live_bytes);
    if (largest.bytes < kOutsizedBytes || largest.bytes < kOutsizedFactor * median || share < kLargeShare) return;
    const NodeProfile& node = report_.nodes[memory.steps[largest.first_step].node];
    findings_.push_back(
        {"outsized-tensor",
         share,
         fmt::format("One buffer of {}, made by a {}, is {} of the peak of memory. The median buffer has {}.",
                     format_bytes(static_cast<double>(largest.bytes)), node.op, percent(share),
                     format_bytes(static_cast<double>(median))),
         largest.offset ? "Compute it in slices, or reduce it before it is expanded."
                        : "It is a result. If only a part of it is needed, take that part inside the model.",
         {node.name}});
  }

  const ProfileReport& report_;
  std::vector<bool> claimed_;
  std::vector<Finding> findings_;
};

}  // namespace

std::vector<Finding> diagnose(const ProfileReport& report) { return Diagnosis(report).findings(); }

}  // namespace strop
