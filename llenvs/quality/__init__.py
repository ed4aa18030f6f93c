"""Measuring a judge: against people, against cheating, and against another judge. Names load when first used."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
