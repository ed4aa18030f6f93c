"""The signs that a policy has begun to cheat, read from a run or a training log."""
