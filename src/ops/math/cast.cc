#include <algorithm>
#include <charconv>
#include <cmath>

#include "ops/elementwise.h"
#include "ops/math/facts.h"
#include "ops/math/parts.h"
#include "ops/math/symbolic.h"
#include "ops/math/wide.h"

namespace strop {
namespace {

bool is_castable(DType dtype) { return dtype == DType::kUndefined || dtype == DType::kString || is_numeric(dtype); }

std::string float_text(double value, DType dtype) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-INF" : "INF";
  return dtype == DType::kF64 ? fmt::format("{}", value) : fmt::format("{:.8g}", value);
}

Tensor to_strings(const Tensor& x) {
  std::vector<std::string> texts;
  check_memory(x.size(), sizeof(std::string));
  if (is_float(x.dtype())) {
    for (double value : x.to_doubles()) texts.push_back(float_text(value, x.dtype()));
  } else {
    for (int64_t value : x.to_ints()) {
      texts.push_back(x.dtype() == DType::kU64 ? std::to_string(static_cast<uint64_t>(value)) : std::to_string(value));
    }
  }
  return Tensor::from_strings(x.shape(), std::move(texts));
}

/// Whether all of `text`, spaces aside, is a `T`.
template <typename T>
bool parse(std::string_view text, T& value) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

double parse_float(std::string_view text) {
  double value = 0;
  if (!parse(text, value)) fail("the string '{}' is not a number", text.substr(0, 40));
  return value;
}

int64_t parse_integer(std::string_view text) {
  int64_t value = 0;
  if (parse(text, value)) return value;
  if (uint64_t large = 0; parse(text, large)) return static_cast<int64_t>(large);
  const double fraction = parse_float(text);
  widen(DType::kF64, &fraction, 1, &value);
  return value;
}

/// The numbers that strings spell, in the wide type that suits `to`.
Tensor from_strings(const Tensor& x, DType to) {
  Tensor numbers(is_integer(to) ? DType::kI64 : DType::kF64, x.shape());
  if (is_integer(to)) {
    std::ranges::transform(x.data<std::string_view>(), numbers.mutable_data<int64_t>().begin(), parse_integer);
  } else {
    std::ranges::transform(x.data<std::string_view>(), numbers.mutable_data<double>().begin(), parse_float);
  }
  return numbers;
}

/// A float8e8m0 is a bare biased exponent.
std::byte to_power_of_two(double value, int round_mode, bool saturate) {
  constexpr int kBias = 127;
  constexpr std::byte kNaN{0xFF};
  if (std::isnan(value)) return kNaN;
  int exponent = 0;
  const double fraction = std::frexp(std::clamp(std::abs(value), 0x1p-200, 0x1p200), &exponent);
  const bool up = round_mode == 0 ? fraction > 0.5 : round_mode == 2 && fraction >= 0.75;
  if (!up) --exponent;
  if (!saturate && std::abs(exponent) > kBias) return kNaN;
  return static_cast<std::byte>(std::clamp(exponent, -kBias, kBias) + kBias);
}

class BitCast : public Operator {
 public:
  explicit BitCast(const Node& node) : to_(dtype_from_onnx(node.attributes.get<int64_t>("to"))) {}

  void infer(Facts in, std::span<Fact> out) const override {
    require_at_most_inputs(in, 1);
    require_tensor(in[0]);
    const DType from = in[0].dtype == DType::kUndefined ? to_ : in[0].dtype;
    if (from == DType::kString || to_ == DType::kString || bits_of(from) != bits_of(to_)) {
      fail("the bits of {} cannot be read as {}", name_of(from), name_of(to_));
    }
    out[0].dtype = to_;
    out[0].shape = in[0].dims();
  }

  void reference(const Call& call) const override {
    const Tensor& x = call.in[0];
    const Tensor bits = Tensor::borrow(to_ == DType::kBool ? DType::kU8 : to_, x.shape(), x.bytes(), nullptr);
    call.out[0] = bits.cast(to_).owned();  // A bool must be 0 or 1.
  }

 private:
  DType to_;
};

}  // namespace

void register_casts(Registry& registry) {
  registry.add<Cast>("Cast");
  registry.add<Cast>("CastLike", 15);
  registry.add<BitCast>("BitCast", 26);
}

Cast::Cast(const Node& node)
    : saturate(node.attributes.flag("saturate", true)),
      round_mode(node.attributes.choice("round_mode", {"up", "down", "nearest"})) {
  if (node.op_type == "CastLike") return;
  to = dtype_from_onnx(node.attributes.get<int64_t>("to"));
  if (to == DType::kUndefined) fail("the attribute 'to' names no type");
}

void Cast::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, to == DType::kUndefined ? 2 : 1);
  const DType target = to == DType::kUndefined ? in[1].dtype : to;
  if (!is_castable(in[0].dtype) || !is_castable(target)) {
    fail("{} cannot be cast to {}", name_of(in[0].dtype), name_of(target));
  }
  out[0].dtype = target;
  out[0].shape = in[0].dims();
  propagate_symbols(in, 1, out[0], [=](const Dims& operands) { return cast_symbolic(operands[0], target); });
}

void Cast::reference(const Call& call) const {
  Tensor& y = call.out[0];
  const DType target = y.dtype();
  Tensor x = call.in[0];
  if (x.dtype() == DType::kString && target != DType::kString) x = from_strings(x, target);
  if (x.dtype() == target) {
    y = x;
  } else if (target == DType::kString) {
    y = to_strings(x);
  } else if (!is_float(target) || size_of(target) > 1) {
    y = x.cast(target);
  } else {
    double block[kBlockSize];
    for_each_block(x.size(), [&](int64_t offset, int64_t count) {
      load(x, offset, std::span(block, count));
      std::byte* result = y.mutable_bytes() + offset;
      if (target != DType::kF8E8M0) return narrow(block, count, target, result, saturate);
      for (int64_t i = 0; i < count; ++i) result[i] = to_power_of_two(block[i], round_mode, saturate);
    });
  }
}

}  // namespace strop
