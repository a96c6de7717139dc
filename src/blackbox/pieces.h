#pragma once

#include <span>
#include <unordered_map>

#include "measure/profile.h"

namespace strop::blackbox {

/// The steps from `begin` up to `end`. A cut has the number of the step after it.
struct Range {
  size_t begin = 0;
  size_t end = 0;

  bool holds(Range other) const { return begin <= other.begin && other.end <= end; }
  bool touches(size_t cut) const { return begin == cut || end == cut; }
  bool operator==(const Range&) const = default;
};

/// How likely an engine is to fuse across a cut, judging by the graph alone.
enum class Seam { kOpen, kPlausible, kLikelyFused, kImpossible };

struct Traffic {
  double input_bytes = 0;
  double output_bytes = 0;
  double weight_bytes = 0;
};

struct Piece {
  Model model;
  std::vector<NamedTensor> inputs;
};

/// A model at fixed sizes, as a row of steps: the nodes that depend on its inputs. Any range of them makes a model.
class Steps {
 public:
  Steps(Model model, std::span<const NamedTensor> inputs);

  size_t size() const { return steps_.size(); }
  Seam seam(size_t cut) const;
  /// A guess at the time, in no unit, which only decides where to cut.
  double effort(Range range) const { return effort_before_[range.end] - effort_before_[range.begin]; }

  /// Its inputs are the model's own, or were given to `record`.
  Piece piece(Range range) const;
  /// Keeps what an engine computed for `piece(range)`, since indices and masks cannot be made up.
  void record(Range range, std::span<const NamedTensor> outputs);
  Traffic traffic(Range range) const;
  /// What the steps of `range` before `cut` pass to those after it.
  double crossing_bytes(Range range, size_t cut) const;

  /// Names, operators and costs, with no time.
  NodeProfile describe(Range range) const;

  /// A graph that does next to nothing, between two rows of floats.
  Piece empty_piece(int64_t input_elements, int64_t output_elements) const;

 private:
  std::vector<const Value*> inputs_of(Range range) const;
  std::vector<const Value*> outputs_of(Range range) const;
  double bytes_of(const Value* value) const;
  Model empty_model() const;

  struct Flow {
    /// The step after the one that makes the value, or 0 for an input.
    size_t born = 0;
    /// The last step that reads it, or `size()` for an output.
    size_t last_read = 0;
    /// At the interface of a piece.
    std::string name;
    Tensor tensor;
  };

  Model model_;
  std::vector<const Node*> steps_;
  std::vector<double> effort_before_{0};
  std::unordered_map<const Value*, Flow> flows_;
};

}  // namespace strop::blackbox
