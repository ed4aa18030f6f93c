"""Running episodes into a run folder, and summarising what is there."""

import lazy_loader

# Names load on first use, so that reading a run does not import the configs and judges that make one.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
