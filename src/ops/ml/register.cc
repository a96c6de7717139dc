#include "ops/families.h"
#include "ops/ml/parts.h"

namespace strop {

void register_ml(Registry& registry) {
  register_trees(registry);
  register_linear_models(registry);
  register_svms(registry);
  register_preprocessing(registry);
  register_encoders(registry);
}

}  // namespace strop
