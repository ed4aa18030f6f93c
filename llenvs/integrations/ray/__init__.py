"""Runs spread over a Ray cluster: `run(config, out, place=OnRay())`."""

from llenvs.errors import MissingExtraError

try:
    import ray  # noqa: F401
except ImportError:
    raise MissingExtraError("Ray is not installed. Run: pip install '.[ray]' in a clone") from None

from llenvs.integrations.ray.driver import OnRay

__all__ = ["OnRay"]
