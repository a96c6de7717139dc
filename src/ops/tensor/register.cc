#include "ops/families.h"
#include "ops/operator.h"

namespace strop {

void register_tensor(Registry& /*registry*/) {}

}  // namespace strop
