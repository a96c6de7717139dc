"""Published networks that run in one pass."""

from typing import Any

import timm
import torch
import transformers
from torch import Tensor

from bench.suite.model import Model
from bench.suite.networks.adapter import Adapter
from bench.suite.networks.seeded import calibrated

# What each repository's configuration has beyond its architecture's defaults, for seeded weights.
CONFIGURATIONS: dict[str | None, tuple[str, dict[str, int]]] = {
    "google/vit-base-patch16-224": ("vit", {"num_labels": 1000}),
    "google-bert/bert-base-uncased": ("bert", {}),
    "sentence-transformers/all-MiniLM-L6-v2": (
        "bert",
        {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    ),
    "openai/whisper-tiny": ("whisper", {}),
    "openai-community/gpt2": ("gpt2", {}),
}


def load(auto_class: Any, model: Model) -> Any:
    if model.seeded:
        architecture, settings = CONFIGURATIONS[model.weights]
        return auto_class.from_config(transformers.AutoConfig.for_model(architecture, **settings))
    return auto_class.from_pretrained(model.weights, dtype=torch.float32)


def by_keyword(model: Model, network: Any) -> Adapter:
    """For a network whose arguments and results have the catalogue's names."""

    def call(inputs: dict[str, Tensor]) -> list[Tensor]:
        result = network(**inputs)
        return [result[name] for name in model.outputs]

    return Adapter(model, network, call)


def timm_classifier(model: Model) -> Adapter:
    if model.seeded:
        network = calibrated(timm.create_model(str(model.weights).removeprefix("timm/")), model)
    else:
        network = timm.create_model(f"hf-hub:{model.weights}", pretrained=True)
    return Adapter(model, network, lambda inputs: [network(inputs["image"])])


def image_classifier(model: Model) -> Adapter:
    network = load(transformers.AutoModelForImageClassification, model)
    return Adapter(model, network, lambda inputs: [network(inputs["image"]).logits])


def text_encoder(model: Model) -> Adapter:
    return by_keyword(model, load(transformers.AutoModel, model))


def encoder_half(model: Model) -> Adapter:
    return by_keyword(model, load(transformers.AutoModel, model).get_encoder())


def detector(model: Model) -> Adapter:
    return by_keyword(model, load(transformers.AutoModelForObjectDetection, model))


def speech_recogniser(model: Model) -> Adapter:
    return by_keyword(model, load(transformers.AutoModelForCTC, model))
