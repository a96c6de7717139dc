"""onnx-simplifier's passes, and the rules that do their work."""

from collections.abc import Sequence

import strop

FOLDING = ("fold-constants", "fold-shapes", "compute-before-expand")

PASSES: dict[str, tuple[str, ...]] = {
    "eliminate_common_subexpression": ("merge-twins", "reuse-sizes"),
    "eliminate_consecutive_idempotent_ops": ("merge-clips", "remove-idle-clip", "merge-reshapes"),
    "eliminate_deadend": ("remove-dead-nodes",),
    "eliminate_duplicate_initializer": ("merge-constants",),
    "eliminate_identity": ("remove-identity",),
    "eliminate_if_with_const_cond": ("inline-branches",),
    "eliminate_nop_cast": ("remove-idle-cast", "merge-casts"),
    "eliminate_nop_concat": ("remove-single-operand", "remove-empty-parts"),
    "eliminate_nop_dropout": ("remove-dropout",),
    "eliminate_nop_expand": ("remove-idle-reshape", "remove-expand-before-broadcast"),
    "eliminate_nop_flatten": ("remove-idle-reshape",),
    "eliminate_nop_pad": ("remove-idle-pad",),
    "eliminate_nop_reshape": ("remove-idle-reshape",),
    "eliminate_nop_split": ("remove-single-operand",),
    "eliminate_nop_transpose": ("remove-idle-transpose",),
    "eliminate_nop_with_unit": ("remove-neutral",),
    "eliminate_shape_gather": ("fold-shapes",),
    "eliminate_shape_op": ("fold-shapes",),
    "eliminate_slice_after_shape": ("fold-shapes",),
    "fuse_add_bias_into_conv": ("fold-scale-and-shift",),
    "fuse_bn_into_conv": ("fold-batch-norm",),
    "fuse_concat_into_reshape": ("settle-reshape-target",),
    "fuse_consecutive_concats": ("merge-concats",),
    "fuse_consecutive_slices": ("merge-slices",),
    "fuse_consecutive_squeeze_unsqueeze": ("merge-reshapes", "collapse-layout"),
    "fuse_consecutive_squeezes": ("merge-reshapes", "collapse-layout"),
    "fuse_consecutive_transposes": ("merge-transposes", "collapse-layout", "sink-transposes"),
    "fuse_consecutive_unsqueezes": ("merge-reshapes", "collapse-layout"),
    "fuse_matmul_add_bias_into_gemm": ("fuse-gemm",),
    "fuse_pad_into_conv": ("fold-pad",),
    "fuse_pad_into_pool": ("fold-pad",),
    "fuse_qkv": ("merge-parallel-matmuls",),
    "fuse_transpose_into_gemm": ("fold-transpose-into-gemm",),
    "rewrite_where": ("swap-sides",),
}


def rules_to_skip(passes: Sequence[str] | None, *, fold: bool, inline: bool) -> list[str]:
    """`None` skips every pass. Strop's own names work too, and as in onnx-simplifier an unknown name skips nothing."""
    known = {rule.name for rule in strop.list_rules()}
    if passes is None:
        skipped = known - {*FOLDING, "inline-functions"}
    else:
        skipped = known & {rule for name in passes for rule in PASSES.get(name, (name,))}
    return sorted(skipped.union(() if fold else FOLDING, () if inline else ("inline-functions",)))
