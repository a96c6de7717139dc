"""A published text classifier."""

import transformers

from bench.suite.model import Model
from bench.suite.networks.adapter import Adapter
from bench.suite.networks.pretrained import by_keyword, load


def classifier(model: Model) -> Adapter:
    return by_keyword(model, load(transformers.AutoModelForSequenceClassification, model))
