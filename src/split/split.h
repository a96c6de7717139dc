#pragma once

#include <optional>
#include <string>
#include <vector>

#include "targets/target.h"
#include "verify/inputs.h"

namespace strop {

/// The three kinds of cut combine.
struct SplitOptions {
  /// Each is the tensors that one piece ends at, with commas between them.
  std::vector<std::string> at;
  /// Each piece is all accelerated by it, or all not.
  std::optional<Target> target;
  /// In bytes. 0 is no limit.
  size_t memory_limit = 0;
  /// They are written into the pieces. Those left open stay free, and typical ones are assumed to plan with.
  SizeOptions sizes;
};

struct PieceSummary {
  std::string file;
  /// `accelerator` or `host`, if there is a target.
  std::string side;
  size_t nodes = 0;
  size_t weight_bytes = 0;
  /// An estimate of what loading and running it takes, with the tensors that wait for later pieces.
  size_t memory_bytes = 0;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

struct SplitReport {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<PieceSummary> pieces;
  size_t memory_limit = 0;
  std::vector<AssumedSize> assumed;
  std::vector<std::string> warnings;
};

/// Writes the pieces and their manifest into `folder`. Under a memory limit, it first runs them to see that they fit.
SplitReport split(Model model, const std::string& folder, const SplitOptions& options);

/// Takes a positive size such as `4096`, `200MB` or `1.5 GiB`.
size_t parse_bytes(std::string_view text);

std::string to_text(const SplitReport& report);
std::string to_json(const SplitReport& report);

}  // namespace strop
