#include "ops/families.h"
#include "ops/operator.h"

namespace strop {

void register_special(Registry& /*registry*/) {}

}  // namespace strop
