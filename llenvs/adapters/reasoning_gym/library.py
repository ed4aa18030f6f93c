"""The one import of reasoning_gym, which would otherwise move the caller's `random` state."""

import random

_state = random.getstate()
try:
    from reasoning_gym.cognition.rubiks_cube import Cube
    from reasoning_gym.factory import CURRICULA, DATASETS
    from reasoning_gym.logic.propositional_logic import Expression
finally:
    random.setstate(_state)

__all__ = ["CURRICULA", "DATASETS", "Cube", "Expression"]
