"""Labelled rows as a reward sees them, and as few-shot examples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from llenvs.adapters.layout import Layout
from llenvs.analysis.episodes import MissingRow
from llenvs.core.inputs import as_action, as_observation, make_transitions, split_transcript
from llenvs.core.judge import JudgeReward
from llenvs.core.judge.methods.comparing import with_rival
from llenvs.core.judge.model import ModelJudge
from llenvs.core.judge.prompts.prompter import render_example
from llenvs.core.judge.prompts.templates import DEFAULT_SCALE, as_text
from llenvs.core.judge.prompts.transcript import is_lone_turn, spoken
from llenvs.core.reward import Reward, thinking_format_of, walk
from llenvs.core.state import Action, Hidden, Observation, State, Transition
from llenvs.errors import InputError
from llenvs.quality.calibration.table import Table
from llenvs.runs.response_files import Columns, Recorded, tools_of, turns_of
from llenvs.text import from_json, to_json
from llenvs.thinking import ThinkingFormat

Example = dict[str, Any]

WINNERS = {1.0: "a", 0.5: "tie", 0.0: "b"}


class Item(NamedTuple):
    """One row's texts. It has one response, or two if its label names a winner."""

    question: Observation
    responses: tuple[Action, ...]
    reference: Any
    row: Mapping[str, Any]
    is_stored: bool = False
    """It is from a run or a log, so `row` holds its signals and not the task's columns."""

    def transition(self, side: int | None = None) -> Transition:
        """The row to score. A pair is a comparison, unless `side` picks one of its responses."""
        (first,) = make_transitions([self.question], [self.responses[side or 0]], [self.reference], [self.row])
        if self.is_stored:
            row = MissingRow("Give a file that has them beside the responses and labels.")
            first = Transition.final(State(self.question, Hidden(first.state.reference, row)), first.action)
        return with_rival(first, self.responses[1]) if side is None and len(self.responses) > 1 else first


class ExampleFormat(NamedTuple):
    """How a judge takes its `examples`."""

    score_range: tuple[float, float] = DEFAULT_SCALE
    whole_scores: bool = True
    shows_reference: bool = True
    thinking: ThinkingFormat = "auto"

    @staticmethod
    def of(reward: Reward) -> "ExampleFormat":
        """The format of the first pointwise judge in `reward`, or else that of the default template."""
        thinking = thinking_format_of([reward])
        if (judge := next((each for each in walk([reward]) if isinstance(each, JudgeReward)), None)) is None:
            return ExampleFormat(thinking=thinking)
        low, high = judge.score_range
        whole = judge.template.yes_no or judge.scoring == "expected" or high - low > 1
        return ExampleFormat((low, high), whole, "{ground_truth}" in judge.template.template, thinking)

    def score(self, label: float) -> float:
        """A label from 0 to 1 as a score on the judge's scale."""
        low, high = self.score_range
        score = round(low + label * (high - low), 0 if self.whole_scores and not (low % 1 or high % 1) else 6)
        return int(score) if score % 1 == 0 else min(max(score, low), high)

    def example(self, item: Item, label: float) -> Example:
        """The row as a few-shot example of plain values. `label` runs from 0 to 1, and for a pair 1 means `a`."""
        shown = [self._shown(each, item.question.prompt) for each in item.responses]
        example: Example = {"question": item.question.question}
        if self.shows_reference and item.reference is not None:
            example["ground_truth"] = item.reference
        if len(shown) == 1:
            example |= {"response": shown[0], "score": self.score(float(label))}
        else:
            example |= {"a": shown[0], "b": shown[1], "winner": WINNERS[label]}
        return dict(from_json(to_json(example).encode()))

    def _shown(self, response: Action, prompt: str) -> Any:
        response = response.split_thinking(self.thinking, prompt)
        return spoken(response) if is_lone_turn(response) else response.messages


def read_items(table: Table, rows: Sequence[int], columns: Columns, pairwise: bool, is_stored: bool) -> list[Item]:
    """The texts of these rows. A row that cannot be read raises, with its place."""
    episodes = None if pairwise else table.conversations(columns)
    question = episodes or table.find("question", columns.question)
    if episodes:
        sides: list[Any] = [None]
    elif pairwise:
        sides = [table.find("response", f"{columns.response or 'response'}_{side}") for side in "ab"]
    else:
        sides = [table.find("response", columns.response, required=False, taken=[question])]
    reference = table.find("reference", columns.reference, required=False, taken=[question, *sides])
    layout, items = Layout(question, reference, final_turn="drop" if sides[0] else "keep"), []
    recorded = [Recorded.of(table.source, side) for side in sides if side]
    for row in rows:
        try:
            cells = table.rows[row]
            asked, truth = layout.read(cells)
            if sides[0]:
                parts: Sequence[Any] = [asked, *(each.action(cells) for each in recorded)]
            elif not isinstance(asked, str):
                parts = split_transcript(turns_of(cells, question) if episodes else asked)
            else:
                raise InputError("there is no response, and no chat to judge whole. Name the response column.")
            observation = replace(as_observation(parts[0]), tools=tools_of(cells))
            items.append(Item(observation, tuple(map(as_action, parts[1:])), truth, cells, is_stored))
        except InputError as error:
            raise InputError(f"{table.where(row)}: {error}") from None
    return items


def examples_of(rewards: Iterable[Reward]) -> list[Mapping[str, Any]]:
    """The few-shot examples of the rewards, and of the judges inside them."""
    return [example for each in walk(rewards) if isinstance(each, ModelJudge) for example in each.examples]


def used_as_examples(items: Sequence[Item], rewards: Sequence[Reward]) -> list[bool]:
    """For each item, whether one of the rewards has its question and responses as an example."""
    if not (known := set(map(_identity, examples_of(rewards)))):
        return [False] * len(items)
    form = ExampleFormat(thinking=thinking_format_of(rewards))
    return [_identity(form.example(item, 0.0)) in known for item in items]


def normalized(text: str) -> str:
    """`text` without the differences of case and spacing that copying it by hand brings."""
    return " ".join(text.casefold().split())


def _identity(example: Mapping[str, Any]) -> tuple[str, frozenset[str]]:
    responses = (render_example(example[key]) for key in ("response", "a", "b") if key in example)
    return normalized(as_text(example["question"])), frozenset(map(normalized, responses))
