#pragma once

namespace strop {

class Registry;

// Each registers the operators of one file in this folder.
void register_attention(Registry& registry);
void register_multi_head_attention(Registry& registry);
void register_group_query_attention(Registry& registry);
void register_rotary(Registry& registry);
void register_stateful_mixers(Registry& registry);
void register_grouped_matmul(Registry& registry);
void register_fused(Registry& registry);
void register_fused_norms(Registry& registry);

}  // namespace strop
