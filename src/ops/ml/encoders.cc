// The operators that look keys up, and those that read or make maps.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "base/memory.h"
#include "ops/builder.h"
#include "ops/evaluate.h"
#include "ops/ml/parts.h"
#include "ops/ml/tables.h"

namespace strop {
namespace {

/// Finds keys in a list. A key that is listed twice has its last position, and NaN finds NaN.
class KeyIndex {
 public:
  explicit KeyIndex(Tensor keys) : keys_(std::move(keys)) {
    int64_t position = 0;
    if (keys_.dtype() == DType::kString) {
      for (const std::string_view key : keys_.data<std::string_view>()) by_text_[key] = position++;
    } else {
      for (const int64_t key : as_integers(keys_)) by_number_[key] = position++;
    }
  }

  const Tensor& keys() const { return keys_; }

  void check(const Fact& queries) const {
    keys_.dtype() == DType::kString ? require_dtype(queries, DType::kString) : require_numeric(queries);
  }

  /// -1 for each that is not listed.
  Ints find(const Tensor& queries) const {
    check(Fact::of(queries));
    const auto look_up = [](const auto& table, const auto& key) {
      const auto found = table.find(key);
      return found != table.end() ? found->second : -1;
    };
    Ints positions;
    if (keys_.dtype() == DType::kString) {
      for (const std::string_view key : queries.data<std::string_view>()) positions.push_back(look_up(by_text_, key));
    } else {
      positions = as_integers(queries);
      for (int64_t& key : positions) key = look_up(by_number_, key);
    }
    return positions;
  }

 private:
  Ints as_integers(const Tensor& numbers) const {
    if (!is_float(keys_.dtype())) return numbers.to_ints();
    Ints bits;
    for (const double x : numbers.to_doubles()) bits.push_back(std::isnan(x) ? -1 : std::bit_cast<int64_t>(x + 0.0));
    return bits;
  }

  Tensor keys_;
  std::unordered_map<std::string_view, int64_t> by_text_;
  std::unordered_map<int64_t, int64_t> by_number_;
};

Tensor default_value(const Node& node, DType dtype) {
  if (Tensor given = find_list(node, {"default_tensor"})) {
    if (given.size() != 1 || given.dtype() != dtype)
      fail("default_tensor must be one value of type {}", name_of(dtype));
    return given;
  }
  if (dtype == DType::kString) return Tensor::from_strings({}, {node.attributes.text("default_string", "_Unused")});
  if (is_float(dtype)) return Tensor::scalar(dtype, node.attributes.number("default_float", -0.0F));
  return Tensor::from_ints(dtype, {}, Ints{node.attributes.integer("default_int64", -1)});
}

struct Mapping {
  Mapping(const Node& node, Tensor from, Tensor to)
      : index(std::move(from)), values(std::move(to)), otherwise(default_value(node, values.dtype())) {
    if (index.keys().size() != values.size()) fail("it has {} keys but {} values", index.keys().size(), values.size());
  }

  void infer(const Fact& x, Fact& y) const {
    index.check(x);
    y.dtype = values.dtype();
    y.shape = x.shape;
  }

  void apply(const Tensor& x, Tensor& y) const {
    const Ints positions = index.find(x);
    for (int64_t i = 0; i < y.size(); ++i) {
      copy_element(positions[i] >= 0 ? values : otherwise, std::max<int64_t>(positions[i], 0), y, i);
    }
  }

  KeyIndex index;
  Tensor values;
  Tensor otherwise;
};

struct LabelEncoder : Operator {
  explicit LabelEncoder(const Node& node)
      : mapping(node, required_list(node, {"keys_strings", "keys_int64s", "keys_floats", "keys_tensor"}),
                required_list(node, {"values_strings", "values_int64s", "values_floats", "values_tensor"})) {}

  void infer(Facts in, std::span<Fact> out) const override { mapping.infer(in[0], out[0]); }
  void reference(const Call& call) const override { mapping.apply(call.in[0], call.out[0]); }

  Mapping mapping;
};

/// CategoryMapper and the first LabelEncoder, which turn strings into integers and integers into strings.
struct TwoWayEncoder : Operator {
  explicit TwoWayEncoder(const Node& node)
      : encode(node, required_list(node, {"cats_strings", "classes_strings"}), codes(node)),
        decode(node, encode.values, encode.index.keys()) {}

  static Tensor codes(const Node& node) {
    if (node.op_type == "CategoryMapper") return Tensor::vector(node.attributes.integers("cats_int64s"));
    Ints positions(node.attributes.texts("classes_strings").size());
    std::iota(positions.begin(), positions.end(), 0);
    return Tensor::vector(positions);
  }

  const Mapping& mapping_from(DType dtype) const {
    if (dtype == DType::kUndefined) throw Unknown{};
    return dtype == DType::kString ? encode : decode;
  }
  void infer(Facts in, std::span<Fact> out) const override { mapping_from(in[0].dtype).infer(in[0], out[0]); }
  void reference(const Call& call) const override { mapping_from(call.in[0].dtype()).apply(call.in[0], call.out[0]); }

  Mapping encode;
  Mapping decode;
};

struct OneHotEncoder : Operator {
  explicit OneHotEncoder(const Node& node)
      : index(required_list(node, {"cats_strings", "cats_int64s"})),
        allows_others(node.attributes.flag("zeros", true)) {}

  void infer(Facts in, std::span<Fact> out) const override {
    index.check(in[0]);
    out[0].dtype = DType::kF32;
    Dims dims = in[0].dims();
    dims.emplace_back(index.keys().size());
    out[0].shape = dims;
  }

  void reference(const Call& call) const override {
    const Ints positions = index.find(call.in[0]);
    const std::span<float> y = call.out[0].mutable_data<float>();
    std::fill(y.begin(), y.end(), 0.0F);
    for (size_t i = 0; i < positions.size(); ++i) {
      if (positions[i] >= 0) {
        y[i * index.keys().size() + positions[i]] = 1;
      } else if (!allows_others) {
        fail("element {} is in no category", i);
      }
    }
  }

  KeyIndex index;
  bool allows_others;
};

struct ZipMap : Operator {
  explicit ZipMap(const Node& node) : labels(required_list(node, {"classlabels_strings", "classlabels_int64s"})) {
    data_dependent = true;
  }

  void infer(Facts in, std::span<Fact> out) const override {
    require_dtype(in[0], DType::kF32);
    out[0].dtype = DType::kSequence;
    out[0].item_dtype = DType::kMap;
    require_shape(in[0], in[0].rank() == 1 ? Dims{labels.size()} : Dims{Dim::unknown(), labels.size()}, "the scores");
  }

  void reference(const Call& call) const override {
    const int64_t count = labels.size();
    check_memory(call.in[0].size() / count, 4 * sizeof(Tensor));
    std::vector<Tensor> maps;
    for (int64_t first = 0; first < call.in[0].size(); first += count) {
      maps.push_back(Tensor::map(labels, call.in[0].strided({count}, Ints{1}, first)));
    }
    call.out[0] = Tensor::sequence(DType::kMap, std::move(maps));
  }

  Tensor labels;
};

struct DictVectorizer : Operator {
  explicit DictVectorizer(const Node& node)
      : vocabulary(required_list(node, {"string_vocabulary", "int64_vocabulary"})) {
    data_dependent = true;
  }

  void infer(Facts in, std::span<Fact> out) const override {
    require_dtype(in[0], DType::kMap);
    out[0] = {in[0].item_dtype, {1, vocabulary.size()}};
    require_tensor(out[0]);
  }

  void reference(const Call& call) const override {
    const Tensor values = call.in[0].items()[1].aligned();
    Tensor y = Tensor::zeros(values.dtype(), {1, vocabulary.size()});
    if (values.size() > 0) {
      const Ints positions = KeyIndex(call.in[0].items()[0].aligned()).find(vocabulary);
      for (int64_t i = 0; i < y.size(); ++i) {
        if (positions[i] >= 0) copy_element(values, positions[i], y, i);
      }
    }
    call.out[0] = y;
  }

  Tensor vocabulary;
};

/// `x` as Cast converts it, strings included.
Tensor converted(const Tensor& x, DType dtype) {
  Graph graph;
  Builder builder(graph, nullptr, kNewestOpset);
  graph.add_output({}, builder.cast(builder.constant(x), dtype));
  return interpret(graph, {})[0];
}

/// A map's values in the order of their keys, or if `sparse` at the positions that the keys give.
struct CastMap : Operator {
  explicit CastMap(const Node& node)
      : sparse(node.attributes.choice("map_form", {"DENSE", "SPARSE"}) == 1),
        length(node.attributes.integer("max_map", 1)) {
    constexpr DType kTypes[] = {DType::kF32, DType::kString, DType::kI64};
    dtype = kTypes[node.attributes.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})];
    data_dependent = true;
  }

  void infer(Facts in, std::span<Fact> out) const override {
    require_dtype(in[0], DType::kMap);
    out[0] = {dtype, {1, sparse ? Dim(length) : Dim::unknown()}};
  }

  void reference(const Call& call) const override {
    const Ints keys = call.in[0].items()[0].to_ints();
    const Tensor values = converted(call.in[0].items()[1], dtype);
    Ints order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return keys[a] < keys[b]; });
    Tensor y = Tensor::zeros(dtype, {1, sparse ? length : values.size()});
    if (dtype == DType::kString) std::ranges::fill(y.mutable_data<std::string_view>(), "0.f");  // As ONNX Runtime pads.
    for (int64_t i = 0; i < values.size(); ++i) {
      const int64_t position = sparse ? keys[order[i]] : i;
      if (position < 0) fail("the key {} is negative", position);
      if (position < y.size()) copy_element(values, order[i], y, position);
    }
    call.out[0] = y.clone();  // Its strings are views of `values`.
  }

  bool sparse;
  int64_t length;
  DType dtype;
};

}  // namespace

void register_encoders(Registry& registry) {
  registry.add<TwoWayEncoder>("CategoryMapper", 1, kMlDomain);
  registry.add<TwoWayEncoder>("LabelEncoder", 1, kMlDomain);
  registry.add<LabelEncoder>("LabelEncoder", 2, kMlDomain);
  registry.add<OneHotEncoder>("OneHotEncoder", 1, kMlDomain);
  registry.add<ZipMap>("ZipMap", 1, kMlDomain);
  registry.add<DictVectorizer>("DictVectorizer", 1, kMlDomain);
  registry.add<CastMap>("CastMap", 1, kMlDomain);
}

}  // namespace strop
