#include "ops/families.h"
#include "ops/operator.h"

namespace strop {

void register_control(Registry& /*registry*/) {}

}  // namespace strop
