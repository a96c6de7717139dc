#include "rewrite/prepare.h"

#include "ops/composite.h"
#include "ops/infer.h"

namespace strop {

void prepare_for_engine(Model& model, bool /*simplify*/) {
  infer(*model.graph);
  require_supported(*model.graph);
  expand_composites(*model.graph);
}

}  // namespace strop
