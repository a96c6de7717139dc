#include "ops/families.h"
#include "ops/transformer/parts.h"

namespace strop {

void register_transformer(Registry& registry) {
  register_attention(registry);
  register_multi_head_attention(registry);
  register_group_query_attention(registry);
  register_rotary(registry);
  register_stateful_mixers(registry);
  register_grouped_matmul(registry);
  register_fused(registry);
  register_fused_norms(registry);
}

}  // namespace strop
