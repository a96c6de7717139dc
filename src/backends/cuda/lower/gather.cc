// Operators that read at positions that another input gives.

#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/positions.h"
#include "ops/indexing.h"
#include "ops/movement.h"

namespace strop::cuda {
namespace {

/// Defines the output as the elements of input 0 at `source`, whose code calls that of `indices`.
void define_gathered(Planner& p, const Expr& indices, std::function<Position(Code&, const Position&)> source) {
  const Shape shape = p.shape(p.output());
  const bool repeats = element_count(shape) > element_count(p.shape(p.input(0)));
  const Expr data = readable(repeats ? p.reusable(p.input(0)) : p.formula(p.input(0)));
  Formula result = derived_from(std::array{data, indices}, shape, data->dtype);
  if (shape.size() == data->shape.size()) result.order = data->order;
  result.at = [data, source = std::move(source)](Code& code, const Position& at) {
    return data->at(code, source(code, at));
  };
  p.define(p.output(), std::move(result));
}

/// The start and step of indices that are in range, evenly spaced and distinct.
std::optional<std::pair<int64_t, int64_t>> as_slice(const Tensor& indices, int64_t size) {
  if (!indices) return std::nullopt;
  Ints positions = indices.to_ints();
  for (int64_t& position : positions) {
    if (position < -size || position >= size) return std::nullopt;
    position = resolve_index(position, size);
  }
  const int64_t step = positions.size() > 1 ? positions[1] - positions[0] : 1;
  for (size_t i = 1; i < positions.size(); ++i) {
    if (step == 0 || positions[i] - positions[i - 1] != step) return std::nullopt;
  }
  return std::pair(positions[0], step);
}

void lower_gather(Planner& p, const Gather& op) {
  const Shape data = p.shape(p.input(0));
  const size_t axis = resolve_axis(op.axis, data.size());
  const Tensor& known = p.fact(p.input(1)).value;
  if (const auto slice = as_slice(known, data[axis])) {
    const Expr part = share(sliced(p.formula(p.input(0)), axis, slice->first, known.size(), slice->second));
    return p.define(p.output(), *reshaped(part, p.shape(p.output())));
  }
  const Expr indices = p.reusable(p.input(1));
  define_gathered(p, indices, [=, along = AxisIndices(p, p.input(1), data[axis])](Code& code, const Position& at) {
    const auto first = at.begin() + static_cast<ptrdiff_t>(axis);
    const auto last = first + std::ssize(indices->shape);
    Position source(at.begin(), first);
    source.push_back(along.resolve(code, indices->at(code, {first, last})));
    source.insert(source.end(), last, at.end());
    return source;
  });
}

void lower_gather_elements(Planner& p, const GatherElements& op) {
  const Expr indices = p.formula(p.input(1));
  const size_t axis = resolve_axis(op.axis, indices->shape.size());
  const AxisIndices along(p, p.input(1), p.shape(p.input(0))[axis]);
  define_gathered(p, indices, [=](Code& code, const Position& at) {
    return with(at, axis, along.resolve(code, indices->at(code, at)));
  });
}

void lower_gather_nd(Planner& p, const GatherND& op) {
  const Shape data = p.shape(p.input(0));
  const Shape rows = p.shape(p.input(1));
  const TupleIndices tuples(p, p.input(1), std::span(data).subspan(op.batch_axes, rows.back()));
  define_gathered(p, tuples.formula(), [=, &op](Code& code, const Position& at) {
    const auto rest = at.begin() + std::ssize(rows) - 1;
    Position source = tuples.resolve(code, {at.begin(), rest});
    source.insert(source.begin(), at.begin(), at.begin() + op.batch_axes);
    source.insert(source.end(), rest, at.end());
    return source;
  });
}

void lower_reverse_sequence(Planner& p, const ReverseSequence& op) {
  const Expr lengths = p.reusable(p.input(1));
  const size_t time = 1 - op.batch_axis;
  const int64_t steps = p.shape(p.input(0))[time];
  const Bounds bounds(p, p.input(1), 0, steps, [=](int64_t length) { ReverseSequence::check_length(length, steps); });
  define_gathered(p, lengths, [=](Code& code, const Position& at) {
    const Scalar length = bounds.checked(code, lengths->at(code, {at[1 - time]}));
    const std::string step = fmt::format("{0} < {1} ? {1} - 1 - {0} : {0}", code.text(at[time]), length.text);
    return with(at, time, code.index(step, steps));
  });
}

}  // namespace

Offer find_gather(const Node& node) {
  return first_of({offer_for(node, lower_gather), offer_for(node, lower_gather_elements),
                   offer_for(node, lower_gather_nd), offer_for(node, lower_reverse_sequence)});
}

}  // namespace strop::cuda
