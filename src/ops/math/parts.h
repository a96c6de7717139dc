#pragma once

namespace strop {

class Registry;

// Each registers the operators of one file in this folder.
void register_along_axis(Registry& registry);
void register_determinant(Registry& registry);
void register_einsum(Registry& registry);
void register_casts(Registry& registry);

}  // namespace strop
