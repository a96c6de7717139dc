// Sequences and optionals.

#include <algorithm>

#include "base/cancel.h"
#include "base/memory.h"
#include "ops/control/shared.h"
#include "ops/movement.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

struct ContainerOperator : Operator {
  explicit ContainerOperator(const Node& /*node*/) { data_dependent = true; }
};

/// The fact of any item of a sequence.
Fact item_of(const Fact& sequence) {
  require_dtype(sequence, DType::kSequence);
  Fact item;
  item.dtype = sequence.item_dtype;
  return item;
}

void require_position(const Fact& position) {
  require_indices(position);
  require_one_element(position, "the position");
}

struct SequenceEmpty : ContainerOperator {
  explicit SequenceEmpty(const Node& node)
      : ContainerOperator(node), dtype(dtype_from_onnx(node.attributes.integer("dtype", 1))) {}
  void infer(Facts /*in*/, std::span<Fact> out) const override { out[0] = sequence_fact(dtype); }
  void reference(const Call& call) const override { call.out[0] = Tensor::sequence(dtype, {}); }

  DType dtype;
};

struct SequenceConstruct : ContainerOperator {
  using ContainerOperator::ContainerOperator;

  void infer(Facts in, std::span<Fact> out) const override {
    out[0] = sequence_fact(in[0].dtype);
    for (size_t i = 0; i < in.size(); ++i) {
      require_tensor(in[i]);
      require_same_dtype(in[i], in[0]);
    }
  }

  void reference(const Call& call) const override {
    std::vector<Tensor> items;
    for (size_t i = 0; i < call.in.size(); ++i) append_item(items, call.in[i]);
    call.out[0] = Tensor::sequence(call.in[0].dtype(), std::move(items));
  }
};

struct SequenceInsert : ContainerOperator {
  using ContainerOperator::ContainerOperator;

  void infer(Facts in, std::span<Fact> out) const override {
    require_tensor(in[1]);
    require_same_dtype(item_of(in[0]), in[1]);
    if (in.has(2)) require_position(in[2]);
    out[0] = sequence_fact(in[1].dtype != DType::kUndefined ? in[1].dtype : in[0].item_dtype);
  }

  void reference(const Call& call) const override {
    std::vector<Tensor> items = call.in[0].items();
    const int64_t length = std::ssize(items);
    const int64_t stated = call.in.has(2) ? call.in[2].to_int() : length;
    const int64_t position = stated == length ? length : resolve_index(stated, length);
    append_item(items, call.in[1]);
    std::rotate(items.begin() + position, items.end() - 1, items.end());
    call.out[0] = Tensor::sequence(call.in[1].dtype(), std::move(items));
  }
};

struct SequenceErase : ContainerOperator {
  using ContainerOperator::ContainerOperator;

  void infer(Facts in, std::span<Fact> out) const override {
    if (in.has(1)) require_position(in[1]);
    out[0] = sequence_fact(item_of(in[0]).dtype);
  }

  void reference(const Call& call) const override {
    std::vector<Tensor> items = call.in[0].items();
    items.erase(items.begin() + resolve_index(call.in.has(1) ? call.in[1].to_int() : -1, std::ssize(items)));
    call.out[0] = Tensor::sequence(call.in[0].item_dtype(), std::move(items));
  }
};

struct SequenceAt : ContainerOperator {
  using ContainerOperator::ContainerOperator;

  void infer(Facts in, std::span<Fact> out) const override {
    require_position(in[1]);
    out[0] = item_of(in[0]);
  }

  void reference(const Call& call) const override {
    const std::vector<Tensor>& items = call.in[0].items();
    call.out[0] = items[resolve_index(call.in[1].to_int(), std::ssize(items))];
  }
};

struct SequenceLength : ContainerOperator {
  using ContainerOperator::ContainerOperator;

  void infer(Facts in, std::span<Fact> out) const override {
    require_dtype(in[0], DType::kSequence);
    out[0] = Fact(DType::kI64, {});
  }

  void reference(const Call& call) const override { call.out[0].assign(Ints{std::ssize(call.in[0].items())}); }
};

struct SplitToSequence : ContainerOperator {
  explicit SplitToSequence(const Node& node)
      : ContainerOperator(node),
        axis(node.attributes.integer("axis", 0)),
        keep_dims(node.attributes.flag("keepdims", true)) {}

  void infer(Facts in, std::span<Fact> out) const override {
    out[0] = sequence_fact(in[0].dtype);
    resolve_axis(axis, in[0].rank());
    if (!in.has(1)) return;
    require_indices(in[1]);
    if (in[1].rank() > 1) fail("the split must be a scalar or a vector, but is {}", describe(in[1]));
  }

  static Ints part_sizes(const Call& call, int64_t length) {
    if (call.in.has(1) && call.in[1].rank() == 1) {
      Ints sizes = call.in[1].to_ints();
      int64_t total = 0;
      for (const int64_t size : sizes) total = checked_add(total, as_size(size).value());
      if (total != length) fail("the sizes add up to {}, not {}", total, length);
      return sizes;
    }
    const int64_t each = call.in.has(1) ? call.in[1].to_int() : 1;
    if (each < 1) fail("the split must be positive, but is {}", each);
    check_memory(length / each, sizeof(Tensor));
    Ints sizes(length / each, each);
    if (length % each != 0) sizes.push_back(length % each);
    return sizes;
  }

  void reference(const Call& call) const override {
    const Tensor& x = call.in[0];
    const size_t along = resolve_axis(axis, x.rank());
    std::vector<Tensor> items;
    int64_t start = 0;
    for (const int64_t size : part_sizes(call, x.shape()[along])) {
      check_cancelled();
      append_item(items, keep_dims || call.in.has(1) ? section(x, along, start, size) : layer(x, along, start));
      start += size;
    }
    call.out[0] = Tensor::sequence(x.dtype(), std::move(items));
  }

  int64_t axis;
  bool keep_dims;
};

struct ConcatFromSequence : ContainerOperator {
  explicit ConcatFromSequence(const Node& node)
      : ContainerOperator(node),
        axis(node.attributes.get<int64_t>("axis")),
        new_axis(node.attributes.flag("new_axis")) {}

  void infer(Facts in, std::span<Fact> out) const override { out[0] = item_of(in[0]); }

  void reference(const Call& call) const override {
    call.out[0] = new_axis ? stack(call.in[0].items(), axis) : concatenate(call.in[0].items(), axis);
  }

  int64_t axis;
  bool new_axis;
};

/// Optional and OptionalGetElement: at run time, an optional is what it holds.
struct OptionalContent : ContainerOperator {
  OptionalContent(const Node& node, bool must_hold) : ContainerOperator(node), required(must_hold) {}

  void infer(Facts in, std::span<Fact> out) const override {
    if (in.has(0)) {
      out[0] = in[0].type();
    } else if (required) {
      fail("the optional is empty");
    }
  }

  void reference(const Call& call) const override {
    if (call.in.has(0)) call.out[0] = call.in[0];
  }

  bool required;
};

struct OptionalHasElement : ContainerOperator {
  using ContainerOperator::ContainerOperator;
  void infer(Facts /*in*/, std::span<Fact> out) const override { out[0] = Fact(DType::kBool, {}); }
  void reference(const Call& call) const override { call.out[0].mutable_data<bool>()[0] = call.in.has(0); }
};

}  // namespace

void register_containers(Registry& registry) {
  registry.add<SequenceEmpty>("SequenceEmpty", 11);
  registry.add<SequenceConstruct>("SequenceConstruct", 11);
  registry.add<SequenceInsert>("SequenceInsert", 11);
  registry.add<SequenceErase>("SequenceErase", 11);
  registry.add<SequenceAt>("SequenceAt", 11);
  registry.add<SequenceLength>("SequenceLength", 11);
  registry.add<SplitToSequence>("SplitToSequence", 11);
  registry.add<ConcatFromSequence>("ConcatFromSequence", 11);
  registry.add<OptionalContent, false>("Optional", 15);
  registry.add<OptionalContent, true>("OptionalGetElement", 15);
  registry.add<OptionalHasElement>("OptionalHasElement", 15);
}

}  // namespace strop
