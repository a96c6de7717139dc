#pragma once

#include <string_view>

#include "ops/operator.h"

namespace strop {

// Each registers the operators of one file in this folder.
void register_transforms(Registry& registry);
void register_filters(Registry& registry);
void register_detection(Registry& registry);
void register_strings(Registry& registry);
void register_ngrams(Registry& registry);
void register_random(Registry& registry);
void register_optimisers(Registry& registry);
void register_image_decoder(Registry& registry);

/// A size that an integer scalar gives. `what` names it in an error.
Dim scalar_size(const Fact& fact, std::string_view what);
/// The element type that an attribute gives, which must be numeric.
DType numeric_dtype(const Attributes& attributes, std::string_view name, DType absent);

}  // namespace strop
