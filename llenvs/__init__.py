"""LLM-judge rewards for reinforcement learning."""

import lazy_loader

# Names load on first use, from the list in __init__.pyi, so that importing costs nothing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
