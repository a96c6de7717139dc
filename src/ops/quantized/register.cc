#include "ops/families.h"
#include "ops/quantization.h"
#include "ops/quantized/parts.h"

namespace strop {

void register_quantized(Registry& registry) {
  registry.add<QuantizeLinear>("QuantizeLinear", 10);
  registry.add<QuantizeLinear>("QuantizeLinear", 1, kMicrosoftDomain);
  registry.add<DequantizeLinear>("DequantizeLinear", 10);
  registry.add<DequantizeLinear>("DequantizeLinear", 1, kMicrosoftDomain);
  registry.add<DynamicQuantizeLinear>("DynamicQuantizeLinear", 11);
  registry.add<MatMulInteger>("MatMulInteger", 10);
  registry.add<ConvInteger>("ConvInteger", 10);
  registry.add<Lookup>("Lookup", 1, kStropDomain);
  registry.add<CodedMatMul>("CodedMatMul", 1, kStropDomain);
  register_quantized_products(registry);
  register_requantizing(registry);
  register_quantized_weights(registry);
  register_packing(registry);
  register_gguf(registry);
}

}  // namespace strop
