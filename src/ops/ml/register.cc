#include "ops/families.h"
#include "ops/operator.h"

namespace strop {

void register_ml(Registry& /*registry*/) {}

}  // namespace strop
