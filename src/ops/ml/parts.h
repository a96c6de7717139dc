#pragma once

namespace strop {

class Registry;

// Each registers the operators of one file in this folder.
void register_trees(Registry& registry);
void register_linear_models(Registry& registry);
void register_svms(Registry& registry);
void register_preprocessing(Registry& registry);
void register_encoders(Registry& registry);

}  // namespace strop
