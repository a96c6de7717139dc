#pragma once

namespace strop {

class Registry;

// Each registers the operators of one file in this folder.
void register_quantized_products(Registry& registry);
void register_requantizing(Registry& registry);
void register_quantized_weights(Registry& registry);
void register_packing(Registry& registry);
void register_gguf(Registry& registry);

}  // namespace strop
