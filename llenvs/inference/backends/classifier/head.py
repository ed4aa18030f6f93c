"""Reading one raw score from a classifier's outputs."""

import math
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

from llenvs.errors import InputError
from llenvs.inference.errors import BackendError, FatalError

Label: TypeAlias = str | int | None

_GOOD = re.compile(r"pos(itive)?|good|right|correct|true|yes|pass|chosen|accept(ed|able)?|relevant|helpful|safe", re.I)
_UNNAMED = re.compile(r"(label_)?\d+", re.I)


class Head:
    """A model's labels, and the one that is paid.

    The raw score is the model's only output, or that label's own output where each label is scored apart. Among
    classes that exclude each other it is the label's log-odds, whose sigmoid is the label's softmax probability.
    """

    def __init__(self, config: Any, label: Label) -> None:
        self._names = [str(config.id2label[index]) for index in sorted(config.id2label)]
        self._apart = len(self._names) == 1 or config.problem_type in ("regression", "multi_label_classification")
        self._index = self._default_index() if label is None else self._index_of(label)

    def raw_score(self, outputs: Sequence[float]) -> float:
        if len(outputs) != len(self._names):
            raise FatalError(
                f"The model gave {len(outputs)} outputs, and its config has {len(self._names)} labels. "
                "Serve it as a sequence classifier, and not as an embedding model."
            )
        check_outputs(outputs)
        if self._apart:
            return outputs[self._index]
        others = [*outputs[: self._index], *outputs[self._index + 1 :]]
        most = max(others)
        return outputs[self._index] - most - math.log(sum(math.exp(each - most) for each in others))

    def _index_of(self, label: str | int) -> int:
        index = self._names.index(label) if label in self._names else label
        if not isinstance(index, int) or not 0 <= index < len(self._names):
            raise FatalError(f"The model has no label {label!r}. Give one of {self._names}, or its index.")
        return index

    def _default_index(self) -> int:
        names = self._names
        if len(names) == 1:
            return 0
        if not self._apart and len(good := list(filter(_GOOD.fullmatch, names))) == 1:
            return names.index(good[0])
        if not self._apart and len(names) == 2 and all(map(_UNNAMED.fullmatch, names)):
            return 1
        raise FatalError(f"The model has the labels {names}. Say which one is paid, as in label={names[-1]!r}.")


def check_outputs(outputs: Sequence[float]) -> None:
    if not all(map(math.isfinite, outputs)):
        raise BackendError("The reward model's output is not finite. Use bfloat16 or float32.")


def checked_label(label: Label) -> Label:
    if not isinstance(label, str | int | None) or isinstance(label, bool):
        raise InputError(f"label must be the name or the index of one of the model's labels, not {label!r:.60}.")
    return label
