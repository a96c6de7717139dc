"""One decoding step of a published network, with its key/value cache as plain inputs and outputs."""

from typing import Any

import transformers
from torch import Tensor
from transformers import DynamicCache, EncoderDecoderCache

from bench.suite.model import Model
from bench.suite.networks.adapter import Adapter
from bench.suite.networks.pretrained import load


def past_cache(inputs: dict[str, Tensor]) -> DynamicCache:
    past = [tensor for name, tensor in inputs.items() if name.startswith("past.")]
    cache = DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
    # The constructor appends each tensor to an empty one, which would reach the file as a needless copy.
    layers: list[Any] = cache.layers
    for layer, keys, values in zip(layers, past[::2], past[1::2], strict=True):
        layer.keys, layer.values = keys, values
    return cache


def present(cache: DynamicCache) -> list[Tensor]:
    return [tensor for keys, values, *_ in cache for tensor in (keys, values)]


def language_model(model: Model) -> Adapter:
    network = load(transformers.AutoModelForCausalLM, model)

    def step(inputs: dict[str, Tensor]) -> list[Tensor]:
        cache = past_cache(inputs)
        result = network(inputs["input_ids"], attention_mask=inputs["attention_mask"], past_key_values=cache)
        return [result.logits, *present(cache)]

    return Adapter(model, network, step)


def decoder_half(model: Model, network: Any) -> Adapter:
    """Only self-attention is cached, so that one file serves the first step and the later ones."""

    def step(inputs: dict[str, Tensor]) -> list[Tensor]:
        cache = past_cache(inputs)
        result = network(
            decoder_input_ids=inputs["input_ids"],
            encoder_outputs=(inputs["encoder_hidden_states"],),
            past_key_values=EncoderDecoderCache(cache, DynamicCache()),
        )
        return [result.logits, *present(cache)]

    return Adapter(model, network, step)


def speech_decoder(model: Model) -> Adapter:
    return decoder_half(model, load(transformers.AutoModelForSpeechSeq2Seq, model))


def text_decoder(model: Model) -> Adapter:
    return decoder_half(model, load(transformers.AutoModelForSeq2SeqLM, model))
