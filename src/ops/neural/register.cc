#include "ops/families.h"
#include "ops/operator.h"

namespace strop {

void register_neural(Registry& /*registry*/) {}

}  // namespace strop
