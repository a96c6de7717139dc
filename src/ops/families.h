#pragma once

namespace strop {

class Registry;

// Each registers the operators of one folder under `ops/`.
void register_math(Registry& registry);
void register_tensor(Registry& registry);
void register_neural(Registry& registry);
void register_control(Registry& registry);
void register_special(Registry& registry);
void register_ml(Registry& registry);
void register_quantized(Registry& registry);
void register_transformer(Registry& registry);

}  // namespace strop
