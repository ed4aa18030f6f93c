"""Fronts for trainers. Each module imports without its trainer, and scores through `rewarder.Rewarder`."""
