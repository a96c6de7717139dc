#include "ops/families.h"
#include "ops/movement.h"
#include "ops/tensor/shared.h"

namespace strop {

void register_tensor(Registry& registry) {
  registry.add<Concat>("Concat");
  registry.add<Expand>("Expand", 8);
  registry.add<Slice>("Slice");
  registry.add<Split>("Split");
  registry.add<Tile>("Tile");
  registry.add<Transpose>("Transpose");
  register_reshaping(registry);
  register_generators(registry);
  register_gathers(registry);
  register_scatters(registry);
  register_padding(registry);
  register_rearranging(registry);
  register_selections(registry);
}

}  // namespace strop
