"""Calling a model. Nothing here knows of rewards."""

from llenvs.inference.backend import Backend
from llenvs.inference.cost import Budget, Prices
from llenvs.inference.types import Completion, Message, Request, SamplingParams, Token

__all__ = ["Backend", "Budget", "Completion", "Message", "Prices", "Request", "SamplingParams", "Token"]
