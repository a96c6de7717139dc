#include "ops/families.h"
#include "ops/operator.h"

namespace strop {

void register_math(Registry& /*registry*/) {}

}  // namespace strop
