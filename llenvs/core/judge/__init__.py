"""Rewards from a model's judgment: one module for each way of judging, over shared prompts, readers and rules."""

from llenvs.core.judge.base import Judge
from llenvs.core.judge.methods.cascade import JudgeCascade
from llenvs.core.judge.methods.comparing import Comparison
from llenvs.core.judge.methods.criteria import Criterion
from llenvs.core.judge.methods.gate import JudgeGate
from llenvs.core.judge.methods.group import GroupJudge
from llenvs.core.judge.methods.pairwise import PairwiseJudge
from llenvs.core.judge.methods.panel import JudgePanel
from llenvs.core.judge.methods.pointwise import JudgeReward
from llenvs.core.judge.methods.reward_model import RewardModel
from llenvs.core.judge.methods.rubric import RubricJudge
from llenvs.core.judge.methods.steps import StepJudge
from llenvs.core.judge.methods.trajectory import TrajectoryJudge
from llenvs.core.judge.model import ModelJudge
from llenvs.core.judge.prompts.builtin import JUDGE_TEMPLATES
from llenvs.core.judge.prompts.templates import JudgePromptTemplate
from llenvs.core.judge.verdicts.text import extract_judge_score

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
    "ModelJudge",
    "PairwiseJudge",
    "RewardModel",
    "RubricJudge",
    "StepJudge",
    "TrajectoryJudge",
    "extract_judge_score",
]
