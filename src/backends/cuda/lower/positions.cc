#include "backends/cuda/lower/positions.h"

#include "ops/movement.h"

namespace strop::cuda {

Expr readable(const Expr& x) {
  return element_count(x->shape) != 0 ? x : share(filled(x->shape, literal(0, x->dtype)));
}

Scalar only_element(Code& code, const Expr& x) { return x->at(code, Position(x->shape.size())); }

Formula filled(Shape shape, const Scalar& value) {
  Formula result = derived_from({}, std::move(shape), value.dtype);
  result.at = [value](Code&, const Position&) { return value; };
  result.length = 0;
  return result;
}

Position with(Position at, size_t axis, const Index& index) {
  at[axis] = index;
  return at;
}

DType counting_type(int64_t count) { return count <= INT32_MAX ? DType::kI32 : DType::kI64; }

void emit_for_each(Planner& p, std::string name, const Shape& shape, std::span<const Expr> operands,
                   const std::function<void(Code&, const Position&)>& body) {
  Code code = p.code();
  const Geometry geometry =
      code.for_each_thread(element_count(shape), [&](const Index& thread) { body(code, position_of(thread, shape)); });
  p.emit(p.info(shape, operands), std::move(name), std::move(code).finish(geometry));
}

Bounds::Bounds(Planner& p, const Value* numbers, int64_t least, int64_t most, std::function<void(int64_t)> raise,
               int64_t first, int64_t stride)
    : least_(least), most_(most) {
  const Tensor& known = p.fact(numbers).value;
  bool are_good = static_cast<bool>(known);
  const Ints values = known ? known.to_ints() : Ints();
  for (int64_t i = first; i < std::ssize(values); i += stride) are_good &= values[i] >= least && values[i] <= most;
  if (!are_good) fault_ = p.fault(std::move(raise));
}

Scalar Bounds::checked(Code& code, const Scalar& given) const {
  if (!fault_) return code.let(DType::kI64, given.text);
  const std::string upper = most_ == INT64_MAX ? "" : fmt::format(" && i64({}) <= {}", given.text, code.text(most_));
  const Scalar fits = code.let(DType::kBool, fmt::format("i64({}) >= {}{}", given.text, code.text(least_), upper));
  code.require(fits.text, *fault_, given.text);
  return code.let(DType::kI64, fmt::format("{} ? {} : 0", fits.text, given.text));
}

AxisIndices::AxisIndices(Planner& p, const Value* indices, int64_t size, int64_t first, int64_t stride)
    : bounds_(
          p, indices, -size, size - 1, [size](int64_t index) { resolve_index(index, size); }, first, stride),
      size_(size) {}

Index AxisIndices::resolve(Code& code, const Scalar& index) const {
  const Scalar good = bounds_.checked(code, index);
  return code.index(fmt::format("Idx({0}) + ({0} < 0 ? {1} : 0)", good.text, number(size_)), size_);
}

TupleIndices::TupleIndices(Planner& p, const Value* indices, std::span<const int64_t> sizes)
    : indices_(p.reusable(indices)) {
  for (const int64_t size : sizes) axes_.emplace_back(p, indices, size, std::ssize(axes_), std::ssize(sizes));
}

Position TupleIndices::resolve(Code& code, Position row) const {
  Position position;
  row.emplace_back();
  for (const AxisIndices& axis : axes_) {
    row.back() = std::ssize(position);
    position.push_back(axis.resolve(code, indices_->at(code, row)));
  }
  return position;
}

}  // namespace strop::cuda
