#include <algorithm>
#include <map>

#include "base/cancel.h"
#include "ops/matrix.h"
#include "ops/transformer/parts.h"

namespace strop {
namespace {

/// Not a composite, since gathering would copy a whole weight matrix for every token.
struct GroupedMatMul : Operator {
  explicit GroupedMatMul(const Node& node) : transposed(node.attributes.flag("transB")) {}

  void infer(Facts in, std::span<Fact> out) const override {
    require_float(in[0]);
    require_same_dtype(in[0], in[1]);
    require_integer(in[2]);
    out[0].dtype = in[0].dtype;
    require_rank(in[1], 3, "the weights");
    require_rank(in[2], 2, "group_indices");
    const Dim& columns = in[1].dim(transposed ? 1 : 2);
    require_shape(in[0], {in[2].dim(0), in[1].dim(transposed ? 2 : 1)}, "the input");
    if (in.has(3)) {
      require_same_dtype(in[0], in[3]);
      require_shape(in[3], {in[1].dim(0), columns}, "the bias");
    }
    out[0].shape = {in[0].dim(0), in[2].dim(1), columns};
  }

  void reference(const Call& call) const override {
    const Tensor& x = call.in[0];
    const Ints groups = call.in[2].to_ints();
    std::map<int64_t, Ints> slots_by_group;
    for (int64_t slot = 0; slot < std::ssize(groups); ++slot) {
      if (groups[slot] < 0 || groups[slot] >= call.in[1].dim(0)) {
        fail("group {} is out of range for {} groups", groups[slot], call.in[1].dim(0));
      }
      slots_by_group[groups[slot]].push_back(slot);
    }
    const int64_t depth = x.dim(1), columns = call.out[0].dim(2);
    const size_t row_bytes = depth * size_of(x.dtype());
    Tensor y(DType::kF64, call.out[0].shape());
    for (const auto& [group, slots] : slots_by_group) {
      check_cancelled();
      Tensor rows(x.dtype(), {std::ssize(slots), depth});
      for (size_t i = 0; i < slots.size(); ++i) {
        std::copy_n(x.bytes() + slots[i] / call.in[2].dim(1) * row_bytes, row_bytes,
                    rows.mutable_bytes() + i * row_bytes);
      }
      const Ints strides = transposed ? Ints{1, depth} : Ints{columns, 1};
      const Tensor weights = call.in[1].strided({depth, columns}, strides, group * depth * columns);
      const std::vector<double> products = matmul(rows.cast(DType::kF64), weights.cast(DType::kF64)).to_doubles();
      const std::vector<double> bias = call.in.has(3)
                                           ? call.in[3].strided({columns}, Ints{1}, group * columns).to_doubles()
                                           : std::vector<double>(columns);
      const std::span<double> all = y.mutable_data<double>();
      for (size_t i = 0; i < slots.size(); ++i) {
        for (int64_t j = 0; j < columns; ++j) all[slots[i] * columns + j] = products[i * columns + j] + bias[j];
      }
    }
    call.out[0] = y.cast(x.dtype());
  }

  Cost cost(Facts in, std::span<const Fact> out) const override {
    Cost cost = Operator::cost(in, out);
    cost.flops = cost.matrix_flops = 2 * cost.flops * static_cast<double>(in[0].dim(1).value());
    return cost;
  }

  bool transposed;
};

}  // namespace

void register_grouped_matmul(Registry& registry) { registry.add<GroupedMatMul>("GroupedMatMul", 29); }

}  // namespace strop
