#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "serve/rows/rows.h"
#include "verify/difference.h"
#include "verify/inputs.h"

namespace strop::serve {
namespace {

using Tensors = std::vector<Tensor>;

/// One row for each input. Floats are scaled by `gain`, so that a statistic over the rows would show.
Tensors make_row(const Model& model, uint64_t seed, double gain) {
  Tensors row = make_inputs(model, {.size_class = SizeClass::kSmall, .seed = seed}).tensors;
  for (Tensor& tensor : row) {
    if (!tensor) continue;
    tensor = slice_rows(tensor, 0, 1).clone();
    if (!is_float(tensor.dtype())) continue;
    std::vector<double> values = tensor.to_doubles();
    for (double& value : values) value *= gain;
    tensor.assign(values);
  }
  return row;
}

Tensors run_together(const Session& session, const std::vector<const Tensors*>& rows) {
  Tensors inputs(session.inputs().size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensors parts;
    for (const Tensors* row : rows) parts.push_back((*row)[i]);
    if (parts[0]) inputs[i] = stack_rows(parts);
  }
  Tensors outputs = session.run(inputs);
  for (const Tensor& output : outputs) {
    if (output.rank() == 0 || output.dim(0) != std::ssize(rows)) fail("an output was {}", describe(output));
  }
  return outputs;
}

}  // namespace

std::string probe_rows(const Model& model, const Session& session, double tolerance) {
  try {
    const Tensors a = make_row(model, 1, 1);
    const Tensors b = make_row(model, 2, 0.5);
    const Tensors c = make_row(model, 3, 4);
    const Tensors alone = run_together(session, {&a});
    const Tensors among_small = run_together(session, {&b, &a, &b});
    const Tensors among_large = run_together(session, {&c, &a, &c});
    for (size_t i = 0; i < alone.size(); ++i) {
      const std::string& name = session.outputs()[i].name;
      const Tensor merged = slice_rows(among_small[i], 1, 1).clone();
      if (!merged.same_bits(slice_rows(among_large[i], 1, 1).clone()))
        return fmt::format("in a trial, a row of output '{}' changed with its neighbours", name);
      const Difference difference = measure_difference(merged, alone[i]);
      if (difference.error > tolerance)
        return fmt::format("in a trial, merging changed output '{}' by {:.2g}", name, difference.error);
    }
    return {};
  } catch (const Error& error) {
    return fmt::format("a trial with generated rows failed: {}", error.what());
  }
}

Tensor stack_rows(std::span<const Tensor> parts) {
  Shape shape = parts[0].shape();
  shape[0] = 0;
  for (const Tensor& part : parts) {
    if (part.dtype() != parts[0].dtype() ||
        !std::ranges::equal(std::span(part.shape()).subspan(1), std::span(shape).subspan(1)))
      fail("{} and {} cannot be merged", describe(parts[0]), describe(part));
    shape[0] += part.dim(0);
  }
  Tensor whole(parts[0].dtype(), std::move(shape));
  std::byte* to = whole.mutable_bytes();
  for (const Tensor& part : parts) {
    if (part.size() > 0) std::memcpy(to, part.bytes(), part.byte_size());
    to += part.byte_size();
  }
  return whole.dtype() == DType::kString ? whole.clone() : whole;
}

Tensor slice_rows(const Tensor& whole, int64_t first, int64_t count) {
  if (whole.rank() == 0 || first + count > whole.dim(0)) fail("{} has too few rows", describe(whole));
  Shape shape = whole.shape();
  shape[0] = count;
  const size_t offset = whole.byte_size() / whole.dim(0) * first;
  return Tensor::borrow(whole.dtype(), std::move(shape), whole.bytes() + offset, std::make_shared<Tensor>(whole));
}

}  // namespace strop::serve
