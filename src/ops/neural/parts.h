#pragma once

namespace strop {

class Registry;

// Each registers the operators of one file in this folder.
void register_neural_formulas(Registry& registry);
void register_spatial(Registry& registry);
void register_dropout(Registry& registry);

}  // namespace strop
