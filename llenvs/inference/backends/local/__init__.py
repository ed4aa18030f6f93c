"""A transformers chat model inside this process. Nothing loads torch until the first request."""

from llenvs.inference.backends.local.backend import LocalBackend

__all__ = ["LocalBackend"]
