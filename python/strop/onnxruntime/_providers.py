"""Execution providers: the CPU, and CUDA where it can run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from strop import _core
from strop.onnxruntime._errors import warn

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

Providers = Sequence[str | tuple[str, dict[Any, Any]]] | None
ProviderOptions = Sequence[dict[Any, Any]] | None

FIRST_WITH_TF32 = 80
NO_MEMORY_LIMIT = 2**63 - 1

HONOURED = {"device_id", "gpu_mem_limit", "has_user_compute_stream", "use_tf32", "user_compute_stream"}
# Options that steer only ONNX Runtime's own kernels, streams and memory, by the start of their keys.
WITHOUT_EFFECT_ON_RESULTS = (
    "arena_extend_strategy",
    "cudnn_",
    "do_copy_in_default_stream",
    "enable_cuda_graph",
    "enable_skip_layer_norm_strict_mode",
    "fuse_conv_bias",
    "prefer_nhwc",
    "sdpa_kernel",
    "tunable_op_",
    "use_ep_level_unified_stream",
)


@dataclass(frozen=True)
class Cuda:
    """The options of `CUDAExecutionProvider` that Strop honours."""

    device_id: int
    gpu_mem_limit: int
    use_tf32: bool
    user_compute_stream: int | None

    def as_strings(self) -> dict[str, str]:
        return {
            "device_id": str(self.device_id),
            "gpu_mem_limit": str(self.gpu_mem_limit or 2**64 - 1),
            "has_user_compute_stream": str(int(self.user_compute_stream is not None)),
            "use_tf32": str(int(self.use_tf32)),
            "user_compute_stream": str(self.user_compute_stream or 0),
        }


def session_options(cuda: Cuda | None) -> dict[str, Any]:
    """The arguments of `strop.Session` that follow from the provider."""
    if cuda is None:
        return {"device": "cpu", "precision": "f32", "max_device_memory": None}
    precision = "tf32" if cuda.use_tf32 else "f32"
    return {"device": f"cuda:{cuda.device_id}", "precision": precision, "max_device_memory": cuda.gpu_mem_limit or None}


def can_run_cuda() -> bool:
    try:
        _core.check_cuda(0)
    except _core.Error:
        return False
    return True


def number(options: Mapping[str, Any], key: str) -> int:
    text = str(options.get(key, 0))
    text = {"True": "1", "False": "0"}.get(text, text)
    if not text.isdecimal():
        raise ValueError(f"the option {key} of {CUDA} must be a whole number, not {text!r}")
    return int(text)


def open_cuda(options: Mapping[str, Any]) -> Cuda:
    """Raises `strop.Error`, with the diagnosis, where CUDA cannot run."""
    device_id, limit = number(options, "device_id"), number(options, "gpu_mem_limit")
    capability = _core.check_cuda(device_id)
    for key in options:
        if key not in HONOURED and not str(key).startswith(WITHOUT_EFFECT_ON_RESULTS):
            warn(f"Strop ignores the option {key} of {CUDA}")
    stream = number(options, "user_compute_stream")
    return Cuda(
        device_id,
        limit if limit < NO_MEMORY_LIMIT else 0,
        bool(number(options, "use_tf32")) and capability >= FIRST_WITH_TF32,
        stream if stream or number(options, "has_user_compute_stream") else None,
    )


def with_options(providers: Providers, options: ProviderOptions) -> list[tuple[str, dict[Any, Any]]]:
    if providers is None:
        return []
    if not isinstance(providers, Sequence):
        raise ValueError("providers must be a sequence")
    if options is not None:
        if not isinstance(options, Sequence) or len(options) != len(providers):
            raise ValueError("provider_options must be a sequence as long as providers")
        providers = list(zip(providers, options, strict=True))  # type: ignore[arg-type]
    pairs = []
    for provider in providers:
        match provider:
            case str(name):
                pairs.append((name, dict[Any, Any]()))
            case (str(name), dict(own)):
                pairs.append((name, own))
            case _:
                raise ValueError("a provider must be a name, or a name and a dict of options")
    return pairs


def choose(providers: Providers, options: ProviderOptions) -> Cuda | None:
    """The first provider that can run, with `None` for the CPU. Warns of each that cannot."""
    usable: list[Cuda | None] = []
    for name, own in with_options(providers, options):
        absent = f"Specified provider '{name}' is not in available provider names"
        if name == CPU:
            usable.append(None)
        elif name != CUDA:
            warn(f"{absent}: Strop has {CUDA} and {CPU}")
        else:
            try:
                usable.append(open_cuda(own))
            except _core.Error as error:
                warn(f"{absent}, so Strop runs on {CPU}. {error}")
    return usable[0] if usable else None
