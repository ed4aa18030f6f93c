"""How long to wait before trying again."""

import random

_random = random.SystemRandom()  # Leaves the user's seeded generator alone, and differs after a fork.


def random_share() -> float:
    """A random number from 0 to 1."""
    return _random.random()


def backoff(failures: float, first: float, longest: float) -> float:
    """Seconds to wait after so many failures: doubling from `first` to `longest`, less up to half at random."""
    return min(first * 2.0 ** min(failures - 1, 64), longest) * _random.uniform(0.5, 1)
