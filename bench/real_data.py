"""Real inputs for four pretrained models: crops of the photographs that packages ship, and passages from `fortunes`.

No photograph and no file of passages gives samples to both sides of the split. docs/quantize.md has the credits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from bench.suite.catalog import SUITE, TEXT_SIZES, TOKENS
from bench.suite.model import Array, Input, Model, Tensors, indices, padding_mask

SIDE = 224
TOKENS_EACH = 64
FORTUNES = Path("/usr/share/games/fortunes")


@dataclass(frozen=True)
class Sources:
    seen: tuple[str, ...]
    held_out: tuple[str, ...]


PHOTOGRAPHS = Sources(
    seen=(
        "astronaut.png", "brick.png", "china.jpg", "clock_motion.png", "coffee.png", "coins.png", "grass.png",
        "hubble_deep_field.jpg", "ihc.png", "retina.jpg",
    ),
    held_out=("camera.png", "chelsea.png", "flower.jpg", "motorcycle_left.png", "rocket.jpg"),
)  # fmt: skip
PASSAGES = Sources(
    seen=("people", "politics", "science", "work", "education", "computers", "law"),
    held_out=("literature", "art", "wisdom"),
)


@cache
def photograph(name: str) -> Any:
    from PIL import Image

    (path,) = (
        path for folder in ("skimage.data", "sklearn.datasets.images") if (path := files(folder) / name).is_file()
    )
    with path.open("rb") as file:
        return Image.open(file).convert("RGB")


def crops(names: Sequence[str], mean: Sequence[float], deviation: Sequence[float]) -> Iterator[Tensors]:
    """Seeded squares with a side of 50% to 100% of the photograph's shorter one, from each photograph in turn."""
    rng = np.random.default_rng(0)
    while True:
        for image in map(photograph, names):
            side = int(min(image.size) * rng.uniform(0.5, 1))
            left, top = (int(rng.integers(0, size - side + 1)) for size in image.size)
            pixels = np.asarray(image.resize((SIDE, SIDE), box=(left, top, left + side, top + side))) / 255
            normalized = ((pixels - mean) / deviation).transpose(2, 0, 1)[None]
            yield {"image": np.ascontiguousarray(normalized, np.float32)}


def passages(names: Sequence[str], model: Model) -> Iterator[Tensors]:
    """The start of each entry that is long enough, in a seeded order. One shape suits every engine."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model.weights)
    texts = [text for name in names for text in (FORTUNES / name).read_text(errors="replace").split("\n%\n")]
    for position in np.random.default_rng(0).permutation(len(texts)):
        encoded = tokenizer(texts[position], truncation=True, max_length=TOKENS_EACH, return_token_type_ids=True)
        if len(encoded["input_ids"]) == TOKENS_EACH:
            yield {input.name: np.array([encoded[input.name]], np.int64) for input in model.inputs}


@dataclass(frozen=True)
class Subject:
    model: Model
    is_transformer: bool = True
    classifies: bool = True
    normalization: tuple[Sequence[float], Sequence[float]] | None = None
    """The pixels' mean and deviation, or None for a model of text."""

    def samples(self, count: int, *, held_out: bool) -> list[Tensors]:
        sources = PHOTOGRAPHS if self.normalization else PASSAGES
        names = sources.held_out if held_out else sources.seen
        stream = crops(names, *self.normalization) if self.normalization else passages(names, self.model)
        samples = list(islice(stream, count))
        if len(samples) < count:
            raise ValueError(f"{', '.join(names)} give {len(samples)} samples, not {count}")
        return samples


SENTIMENT = Model(
    "distilbert-sst2",
    weights="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    network="sentiment.classifier",
    exporter="torchscript",
    opset=17,
    inputs=(Input("input_ids", TOKENS, indices(30522)), Input("attention_mask", TOKENS, padding_mask)),
    outputs=("logits",),
    sizes=TEXT_SIZES,
)

SUBJECTS = {
    subject.model.name: subject
    for subject in (
        Subject(SUITE["resnet50"], is_transformer=False, normalization=((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))),
        Subject(SUITE["vit-base"], normalization=((0.5,), (0.5,))),
        Subject(SUITE["minilm-l6"], classifies=False),
        Subject(SENTIMENT),
    )
}


def stacked(samples: Sequence[Tensors]) -> dict[str, Array]:
    return {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
