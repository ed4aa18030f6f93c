"""Sequence classifiers as backends, in this process or behind a server. Nothing is loaded until the first request.

A request's messages are the question's turns and then the response, after a turn with the role `reference` if the task
has one. The reply's text is the raw score.
"""

import os
from collections.abc import Sequence
from typing import Any

from llenvs.errors import InputError
from llenvs.inference.backend import Backend
from llenvs.inference.backends.classifier.local import LocalClassifier
from llenvs.inference.backends.classifier.served import TRAFFIC_OPTIONS, ServedClassifier

_LOCAL_OPTIONS = ("device", "dtype", "batch_size", "batch_tokens")
_SERVER_OPTIONS = ("tokenizer", "api_key", "api_key_env", *TRAFFIC_OPTIONS)
CLASSIFIER_OPTIONS = ("label", "max_context", "budget", "prices", *_LOCAL_OPTIONS, *_SERVER_OPTIONS)


def classifier_backend(
    model: str | os.PathLike[str], base_url: str | Sequence[str] | None = None, **options: Any
) -> Backend:
    """The classifier at `base_url`, or else in this process."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model must be a Hugging Face name or a folder, not {model!r:.60}.")
    options = {name: value for name, value in options.items() if value is not None}
    served = base_url is not None
    for name in _LOCAL_OPTIONS if served else _SERVER_OPTIONS:
        if name in options:
            raise InputError(f"{name} does not apply to a reward model {'with' if served else 'without'} a base_url.")
    return LocalClassifier(model, **options) if base_url is None else ServedClassifier(model, base_url, **options)
