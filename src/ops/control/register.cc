#include "ops/control/shared.h"
#include "ops/families.h"

namespace strop {

void register_control(Registry& registry) {
  register_branches_and_loops(registry);
  register_scans(registry);
  register_containers(registry);
}

}  // namespace strop
