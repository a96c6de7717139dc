"""The list of models: `SUITE` is benchmarked and checked, `COVERAGE` only checked, and `UNSEEN` only benchmarked."""

from bench.suite import cameras
from bench.suite.model import Exporter, Input, Model, Size, indices, ones, padding_mask, uniform

ANY_IMAGE = ("batch", 3, "height", "width")
TOKENS = ("batch", "sequence")
BATCHES = ({"batch": 1}, {"batch": 2})
TEXT_SIZES = ({"batch": 1, "sequence": 128}, {"batch": 3, "sequence": 37}, {"batch": 1, "sequence": 5})


def image_sizes(first: tuple[int, int], second: tuple[int, int]) -> tuple[Size, ...]:
    return tuple({"batch": batch, "height": h, "width": w} for batch, (h, w) in enumerate([first, second], 1))


def convolutional(name: str, weights: str, exporter: Exporter, opset: int) -> Model:
    inputs, sizes = (Input("image", ANY_IMAGE),), image_sizes((224, 224), (160, 200))
    return Model(name, weights, "pretrained.timm_classifier", exporter, opset, inputs, ("logits",), sizes)


def vision_transformer(name: str, weights: str, network: str, exporter: Exporter, opset: int) -> Model:
    return Model(
        name, weights, network, exporter, opset, (Input("image", ("batch", 3, 224, 224)),), ("logits",), BATCHES
    )


def bert(name: str, weights: str, exporter: Exporter, opset: int) -> Model:
    inputs = (
        Input("input_ids", TOKENS, indices(30522)),
        Input("attention_mask", TOKENS, padding_mask),
        Input("token_type_ids", TOKENS, indices(2)),
    )
    outputs = ("last_hidden_state", "pooler_output")
    return Model(name, weights, "pretrained.text_encoder", exporter, opset, inputs, outputs, TEXT_SIZES)


def decoder(
    name: str,
    weights: str,
    network: str,
    *,
    vocabulary: int,
    layers: int,
    heads: int,
    context: tuple[Input, ...],
    sizes: tuple[Size, ...],
) -> Model:
    """One decoding step. Output `present.*` is the next step's input `past.*`; the first step's past is empty."""
    entries = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    past = [Input(f"past.{entry}", ("batch", heads, "past", 64)) for entry in entries]
    inputs = (Input("input_ids", TOKENS, indices(vocabulary)), *context, *past)
    outputs = ("logits", *(f"present.{entry}" for entry in entries))
    return Model(name, weights, network, "dynamo", 18, inputs, outputs, sizes)


def language_model(name: str, weights: str, *, vocabulary: int, layers: int, heads: int) -> Model:
    return decoder(
        name,
        weights,
        "decoders.language_model",
        vocabulary=vocabulary,
        layers=layers,
        heads=heads,
        context=(Input("attention_mask", ("batch", "total"), ones),),
        sizes=tuple(
            {"batch": batch, "sequence": sequence, "past": past, "total": past + sequence}
            for batch, sequence, past in [(1, 1, 127), (2, 3, 17), (1, 9, 0)]
        ),
    )


def unseen(name: str, outputs: tuple[str, ...], sizes: tuple[Size, ...], *inputs: Input) -> Model:
    return Model(name, None, f"unseen.{name.replace('-', '_')}", "torchscript", 17, inputs, outputs, sizes)


def by_name(*models: Model) -> dict[str, Model]:
    return {model.name: model for model in models}


SUITE = by_name(
    convolutional("resnet50", "timm/resnet50.a1_in1k", "torchscript", 17),
    convolutional("mobilenetv2", "timm/mobilenetv2_100.ra_in1k", "torchscript", 13),
    convolutional("efficientnet-b0", "timm/efficientnet_b0.ra_in1k", "dynamo", 18),
    convolutional("convnext-t", "timm/convnext_tiny.fb_in1k", "dynamo", 20),
    vision_transformer(
        "swin-t", "timm/swin_tiny_patch4_window7_224.ms_in1k", "pretrained.timm_classifier", "torchscript", 17
    ),
    vision_transformer("vit-base", "google/vit-base-patch16-224", "pretrained.image_classifier", "dynamo", 18),
    Model(
        "yolov5s",
        weights=None,
        network="yolo.build",
        exporter="torchscript",
        opset=17,
        inputs=(Input("image", ANY_IMAGE, uniform(0, 1)),),
        outputs=("boxes", "scores"),
        sizes=image_sizes((640, 640), (256, 352)),
    ),
    bert("bert-base", "google-bert/bert-base-uncased", "torchscript", 14),
    bert("minilm-l6", "sentence-transformers/all-MiniLM-L6-v2", "dynamo", 18),
    Model(
        "whisper-tiny-encoder",
        weights="openai/whisper-tiny",
        network="pretrained.encoder_half",
        exporter="torchscript",
        opset=17,
        inputs=(Input("input_features", ("batch", 80, 3000), uniform(-1, 1)),),
        outputs=("last_hidden_state",),
        sizes=BATCHES,
    ),
    language_model("gpt2-step", "openai-community/gpt2", vocabulary=50257, layers=12, heads=12),
    Model(
        "bev",
        weights=None,
        network="bev.build",
        exporter="torchscript",
        opset=17,
        inputs=(
            Input("images", ("batch", cameras.CAMERAS, 3, "height", "width")),
            Input("projections", ("batch", cameras.CAMERAS, 3, 4), cameras.projections),
        ),
        outputs=("heatmap", "boxes"),
        sizes=image_sizes((224, 400), (96, 160)),
    ),
)

COVERAGE = by_name(
    decoder(
        "whisper-tiny-decoder",
        "openai/whisper-tiny",
        "decoders.speech_decoder",
        vocabulary=51865,
        layers=4,
        heads=6,
        context=(Input("encoder_hidden_states", ("batch", 1500, 384)),),
        sizes=({"batch": 1, "sequence": 1, "past": 20}, {"batch": 2, "sequence": 3, "past": 7}),
    ),
    Model(
        "t5-small-encoder",
        weights="google-t5/t5-small",
        network="pretrained.encoder_half",
        exporter="torchscript",
        opset=17,
        inputs=(Input("input_ids", TOKENS, indices(32100)), Input("attention_mask", TOKENS, padding_mask)),
        outputs=("last_hidden_state",),
        sizes=TEXT_SIZES,
    ),
    decoder(
        "t5-small-decoder",
        "google-t5/t5-small",
        "decoders.text_decoder",
        vocabulary=32100,
        layers=6,
        heads=8,
        context=(Input("encoder_hidden_states", ("batch", "source", 512), uniform(-0.3, 0.3)),),
        sizes=(
            {"batch": 1, "sequence": 1, "past": 20, "source": 32},
            {"batch": 2, "sequence": 3, "past": 7, "source": 11},
        ),
    ),
    language_model("smollm2-step", "HuggingFaceTB/SmolLM2-135M-Instruct", vocabulary=49152, layers=30, heads=3),
    Model(
        "detr",
        weights="facebook/detr-resnet-50",
        network="pretrained.detector",
        exporter="torchscript",
        opset=17,
        inputs=(Input("pixel_values", ANY_IMAGE),),
        outputs=("logits", "pred_boxes"),
        sizes=image_sizes((480, 640), (200, 264)),
    ),
    Model(
        "wav2vec2",
        weights="facebook/wav2vec2-base-960h",
        network="pretrained.speech_recogniser",
        exporter="torchscript",
        opset=17,
        inputs=(Input("input_values", ("batch", "samples")),),
        outputs=("logits",),
        sizes=({"batch": 1, "samples": 48000}, {"batch": 2, "samples": 12345}),
    ),
)

# Architectures of other kinds than the suite's, which show how well the engine's tuning carries over.
UNSEEN = by_name(
    unseen("unet", ("mask",), image_sizes((256, 256), (96, 128)), Input("image", ANY_IMAGE)),
    unseen("regnety-016", ("logits",), image_sizes((224, 224), (160, 200)), Input("image", ANY_IMAGE)),
    unseen("mobilevit-s", ("logits",), BATCHES, Input("image", ("batch", 3, 256, 256))),
    unseen("r3d-18", ("logits",), BATCHES, Input("video", ("batch", 3, 8, 112, 112))),
    unseen(
        "conformer",
        ("last_hidden_state",),
        ({"batch": 1, "frames": 250}, {"batch": 2, "frames": 77}),
        Input("input_features", ("batch", "frames", 160)),
    ),
    unseen(
        "deberta-v3",
        ("last_hidden_state",),
        TEXT_SIZES,
        Input("input_ids", TOKENS, indices(30522)),
        Input("attention_mask", TOKENS, padding_mask),
    ),
)

MODELS = SUITE | COVERAGE | UNSEEN

STATICALLY_QUANTISED = ("resnet50", "mobilenetv2", "efficientnet-b0", "yolov5s", "bev")
"""Their INT8 files are QDQ. The other models' are quantised dynamically."""
