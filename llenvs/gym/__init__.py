"""Gymnasium environments. Importing this registers `llenvs/ReasoningGym-v0` and `llenvs/HuggingFace-v0`."""

from llenvs.gym.env import GymEnv
from llenvs.gym.judge_wrapper import JudgeWrapper
from llenvs.gym.registration import register_environments
from llenvs.gym.spaces import AnyText
from llenvs.gym.vector import GymVectorEnv

__all__ = ["AnyText", "GymEnv", "GymVectorEnv", "JudgeWrapper"]

register_environments()
