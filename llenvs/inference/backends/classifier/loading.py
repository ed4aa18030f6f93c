"""Loading a classifier's tokenizer and config, which a served model needs too."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llenvs.inference.backends.classifier.inputs import InputEncoder, layout_of
from llenvs.inference.errors import FatalError

STAMPED_FILES = (".safetensors", ".bin", ".jinja", ".json")
"""The files of a folder that decide a score. The JSON files hold the layout, the labels and the tokenizer."""


class Preprocessor:
    """A model's config, and the encoder of its inputs. One thread at a time may use it."""

    def __init__(self, name: str) -> None:
        from transformers import AutoConfig, AutoTokenizer

        self.config: Any = AutoConfig.from_pretrained(name, trust_remote_code=False)
        self.tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if len(self.tokenizer) <= len(self.tokenizer.added_tokens_decoder) + 1:  # transformers made up an empty one.
            raise FatalError(f"{name!r} has no tokenizer. Save one beside the model.")
        self.encoder = InputEncoder(self.tokenizer, layout_of(self.config, self.tokenizer))
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", None) or -1
        self.positions: int = positions if positions > 0 else sys.maxsize

    def limit(self, max_context: int | None) -> int:
        """The most tokens that an input may have."""
        return int(min(max_context or self.tokenizer.model_max_length, self.positions))


def reserved_positions(network: Any) -> int:
    """How many of a network's positions no token can have. RoBERTa counts from after its padding's."""
    table = getattr(getattr(network.base_model, "embeddings", None), "position_embeddings", None)
    padding: int | None = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1


@contextmanager
def loading(name: str, fix: str) -> Iterator[None]:
    """Turn whatever goes wrong while `name` loads into one `FatalError` that ends with `fix`."""
    try:
        yield
    except FatalError:
        raise
    except ImportError as error:
        missing = error.name or " ".join(str(error).split())[:200]
        raise FatalError(f"RewardModel needs {missing}. Run: pip install '.[local]' in a clone") from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(". ") or type(error).__name__
        raise FatalError(f"Cannot load {name!r}: {cause}. {fix}") from error
