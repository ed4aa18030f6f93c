"""Backends that call a server."""

from llenvs.inference.backends.api.anthropic import AnthropicBackend
from llenvs.inference.backends.api.base import APIBackend
from llenvs.inference.backends.api.openai import OpenAIBackend

__all__ = ["APIBackend", "AnthropicBackend", "OpenAIBackend"]
