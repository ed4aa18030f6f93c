"""Rewards from a model's judgment: one module for each way of judging, over shared prompts, readers and rules."""

from llenvs.core.judge.base import Judge
from llenvs.core.judge.builtin_templates import JUDGE_TEMPLATES
from llenvs.core.judge.cascade import JudgeCascade
from llenvs.core.judge.comparing import Comparison
from llenvs.core.judge.criteria import Criterion
from llenvs.core.judge.gate import JudgeGate
from llenvs.core.judge.group import GroupJudge
from llenvs.core.judge.pairwise import PairwiseJudge
from llenvs.core.judge.panel import JudgePanel
from llenvs.core.judge.pointwise import JudgeReward
from llenvs.core.judge.rubric import RubricJudge
from llenvs.core.judge.steps import StepJudge
from llenvs.core.judge.templates import JudgePromptTemplate
from llenvs.core.judge.verdicts import extract_judge_score

__all__ = [
    "JUDGE_TEMPLATES",
    "Comparison",
    "Criterion",
    "GroupJudge",
    "Judge",
    "JudgeCascade",
    "JudgeGate",
    "JudgePanel",
    "JudgePromptTemplate",
    "JudgeReward",
    "PairwiseJudge",
    "RubricJudge",
    "StepJudge",
    "extract_judge_score",
]
