"""Rewards from a model's judgment: one module for each way of judging, over shared prompts, readers and rules."""

from llenvs.core.judge.base import Judge
from llenvs.core.judge.builtin_templates import JUDGE_TEMPLATES
from llenvs.core.judge.pointwise import JudgeReward
from llenvs.core.judge.templates import JudgePromptTemplate
from llenvs.core.judge.verdicts import extract_judge_score

__all__ = ["JUDGE_TEMPLATES", "Judge", "JudgePromptTemplate", "JudgeReward", "extract_judge_score"]
