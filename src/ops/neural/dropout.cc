#include <random>

#include "ops/math/facts.h"
#include "ops/math/wide.h"
#include "ops/neural/parts.h"
#include "ops/patterns.h"

namespace strop {

Dropout::Dropout(const Node& node) : mask_is_bool_(node.version >= 10) {
  if (node.attributes.has("seed")) seed_ = static_cast<uint32_t>(node.attributes.get<int64_t>("seed"));
  const Value* training = node.input(2);
  random = training != nullptr && !(training->is_constant() && training->fact.value.to_double() == 0);
}

void Dropout::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 3);
  if (out.size() > 2) fail("it has too many outputs");
  require_float(in[0]);
  if (in.has(1)) {
    require_float(in[1]);
    require_one_element(in[1], "the ratio");
  }
  if (in.has(2)) {
    require_dtype(in[2], DType::kBool);
    require_one_element(in[2], "training_mode");
  }
  for (Fact& fact : out) fact = in[0].type();
  if (out.size() > 1 && mask_is_bool_) out[1].dtype = DType::kBool;
}

void Dropout::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  if (call.in.has(2) && call.in[2].to_int() != 0) return train(call);
  call.out[0] = x;
  if (call.out.size() > 1) fill_with(Tensor::scalar(call.out[1].dtype(), 1), call.out[1]);
}

Cost Dropout::cost(Facts in, std::span<const Fact> out) const { return random ? Operator::cost(in, out) : Cost{}; }

void Dropout::train(const Call& call) const {
  const double ratio = call.in.has(1) ? call.in[1].to_double() : 0.5;
  if (!(ratio >= 0 && ratio < 1)) fail("the ratio must be from 0 to below 1, but is {}", ratio);
  std::mt19937 bits(seed_ ? *seed_ : std::random_device()());
  std::vector<double> values = call.in[0].to_doubles();
  std::vector<double> kept = buffer<double>(std::ssize(values));
  for (size_t i = 0; i < values.size(); ++i) {
    // 53 bits from two draws, as NumPy takes them, so a seed gives the mask that ONNX's reference gives.
    const double high = bits() >> 5;
    const double low = bits() >> 6;
    kept[i] = (high * 0x1p26 + low) * 0x1p-53 >= ratio ? 1 : 0;
    values[i] *= kept[i] / (1 - ratio);
  }
  call.out[0].assign(values);
  if (call.out.size() > 1) call.out[1].assign(kept);
}

void register_dropout(Registry& registry) { registry.add<Dropout>("Dropout"); }

}  // namespace strop
