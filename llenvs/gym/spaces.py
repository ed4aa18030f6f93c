"""The space of all strings."""

from typing import Any

from gymnasium import Space

_SAMPLED = "abcdefghijklmnopqrstuvwxyz 0123456789.,?\néπ中🙂"


class AnyText(Space[str]):
    """Holds any string, of any length.

    It is no `spaces.Text`, which needs a character set, and whose shared memory in `AsyncVectorEnv` silently gives
    wrong observations. With a space of its own, that class refuses and asks for `shared_memory=False`.
    """

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(dtype=str, seed=seed)

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        length = self.np_random.integers(1, 33)
        return "".join(_SAMPLED[index] for index in self.np_random.integers(len(_SAMPLED), size=length))

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AnyText)

    def __repr__(self) -> str:
        return "AnyText()"
