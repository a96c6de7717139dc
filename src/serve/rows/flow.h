#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace strop::serve {

/// How a value depends on the rows of a batch.
struct Flow {
  enum class Kind {
    /// The same for any rows, and any number of them.
    kShared,
    /// Integers that are known expressions in the number of rows. Harmless as a shape, and as nothing else.
    kSizes,
    /// Position `i` on `axis` belongs to row `i / inner % rows`, and holds what that row would give alone.
    kRows,
    /// Laid out as `kRows`, but row `r` holds `r * step` more than it would alone. Exporters index masks so.
    kOffsets,
    /// Indices for GatherND, laid out as `kRows`, whose first coordinate is the row's number.
    kCoordinates,
    /// Anything else.
    kCoupled,
  };

  Kind kind = Kind::kShared;
  size_t axis = 0;
  Dim inner = 1;
  Dim step = 1;
  /// If known, every element is from 0 to below this. For `kOffsets`, that is so before the offset is added.
  std::optional<Dim> bound;
  /// For `kCoupled`.
  std::string cause;
};

/// Thrown by a rule. It completes a sentence that starts with the node.
struct Coupling {
  std::string how;
};

/// The symbol for the number of rows.
const Dim& row_count();
bool depends_on_row_count(const Dim& dim);
/// Whether it has no unknown in it, behind which the number of rows could hide.
bool is_explicit(const Dim& dim);

/// The flow of each output of an inferred node, from those of its inputs, of which one at least is not shared and none
/// is coupled. Throws `Coupling`, or `Unknown` where the facts do not suffice.
std::vector<Flow> follow_rows(const Node& node, const std::vector<Flow>& inputs);

}  // namespace strop::serve
