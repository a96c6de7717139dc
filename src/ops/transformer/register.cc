#include "ops/families.h"
#include "ops/operator.h"

namespace strop {

void register_transformer(Registry& /*registry*/) {}

}  // namespace strop
