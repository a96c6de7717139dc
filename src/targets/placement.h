#pragma once

#include <array>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "targets/target.h"
#include "verify/inputs.h"

namespace strop {

struct Share {
  size_t nodes = 0;
  double flops = 0;
};

/// Nodes of one operator that miss the accelerator for one reason.
struct Miss {
  std::string op;
  Ruling ruling;
  std::vector<std::string> nodes;
  double flops = 0;
  /// The rule by which `strop optimize --target` would rewrite the first of them, if any.
  std::string remedy;
};

/// A tensor that one side makes and the other reads.
struct Copy {
  std::string tensor;
  bool to_host = false;
  /// 0 where the size is not known before the run.
  size_t bytes = 0;
};

struct PlacementReport {
  std::string target;
  std::vector<std::string> sources;
  std::vector<std::string> notes;
  /// Why the target refuses the model as a whole, such as its opset.
  std::vector<std::string> problems;
  /// By `Placement`.
  std::array<Share, 3> shares;
  /// The rejected first, and then the costliest.
  std::vector<Miss> misses;
  std::vector<Copy> copies;
  /// The fewest pieces that run by turns on the accelerator and the host.
  size_t pieces = 0;
  std::vector<AssumedSize> assumed;

  const Share& share(Placement placement) const { return shares[static_cast<size_t>(placement)]; }
  bool is_accepted() const { return problems.empty() && share(Placement::kRejected).nodes == 0; }
};

/// Where `target` puts each node at the given sizes, once constants are folded, as a vendor's compiler folds them.
PlacementReport place(Model model, const Target& target, const SizeOptions& sizes);

/// Fixes every size of the inputs, and returns those that `sizes` left open.
std::vector<AssumedSize> fix_every_size(Model& model, const SizeOptions& sizes);
/// The tensors that a node reads, through its subgraphs too.
std::vector<Value*> tensors_read_by(const Node& node);
/// 0 where the size is not known before the run.
size_t bytes_of(const Value& value);
/// Whether the target accelerates the node, and all in its subgraphs.
bool is_accelerated(const Node& node, const Target& target);

/// Deals nodes, which are in topological order, into the fewest runs that are each all accelerated or all not.
std::vector<std::vector<const Node*>> take_turns(const std::vector<const Node*>& nodes,
                                                 const std::function<bool(const Node&)>& accelerated);

std::string to_text(const PlacementReport& report);
nlohmann::ordered_json to_json_value(const PlacementReport& report);

}  // namespace strop
