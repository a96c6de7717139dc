#include "ops/families.h"
#include "ops/operator.h"

namespace strop {

void register_quantized(Registry& /*registry*/) {}

}  // namespace strop
