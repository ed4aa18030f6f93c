"""Telling, in fixed memory, that a digest has never been seen."""

from collections.abc import Iterable

_BYTES = 2**22


class KeyFilter:
    """A Bloom filter of digests, with one bit for each. After a million, 3% of new ones pass for known."""

    def __init__(self, keys: Iterable[bytes] = ()) -> None:
        self._bits = bytearray(_BYTES)
        self.update(keys)

    def add(self, key: bytes) -> None:
        number = hash(key)
        self._bits[(number >> 3) % _BYTES] |= 1 << (number & 7)

    def update(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            self.add(key)

    def __contains__(self, key: bytes) -> bool:
        number = hash(key)
        return bool(self._bits[(number >> 3) % _BYTES] >> (number & 7) & 1)
