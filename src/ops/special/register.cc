#include "ops/families.h"
#include "ops/special/shared.h"

namespace strop {

void register_special(Registry& registry) {
  register_transforms(registry);
  register_filters(registry);
  register_detection(registry);
  register_strings(registry);
  register_ngrams(registry);
  register_random(registry);
  register_optimisers(registry);
  register_image_decoder(registry);
}

}  // namespace strop
