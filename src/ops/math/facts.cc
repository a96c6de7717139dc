#include "ops/math/facts.h"

#include <algorithm>

namespace strop {

DType common_dtype(Facts in, size_t first, size_t last) {
  const Fact* known = &in[first];
  for (size_t i = first + 1; i < std::min(last, in.size()); ++i) {
    if (!in.has(i)) continue;
    require_same_dtype(*known, in[i]);
    if (known->dtype == DType::kUndefined) known = &in[i];
  }
  require_tensor(*known);
  return known->dtype;
}

DType common_float_dtype(Facts in, size_t first, size_t last) {
  Fact common;
  common.dtype = common_dtype(in, first, last);
  require_float(common);
  return common.dtype;
}

Dims broadcast_inputs(Facts in) {
  Dims dims = in[0].dims();
  for (size_t i = 1; i < in.size(); ++i) dims = broadcast(dims, in[i].dims());
  return dims;
}

void require_at_most_inputs(Facts in, size_t count) {
  if (in.size() > count) fail("it has {} inputs, but takes at most {}", in.size(), count);
}

void require_min_rank(const Fact& fact, size_t rank, std::string_view what) {
  if (fact.rank() < rank) fail("{} needs a rank of {} or more, but is {}", what, rank, describe(fact));
}

double element_total(const Fact& fact) { return static_cast<double>(fact.size().value()); }

Cost with_multiply_adds(Cost base, double count) {
  base.flops = base.matrix_flops = 2 * count;
  return base;
}

}  // namespace strop
