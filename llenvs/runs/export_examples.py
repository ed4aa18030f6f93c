"""Each task's best response for SFT, or its best and worst for DPO, as TRL takes them."""

import sqlite3
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from llenvs.analysis.episodes import StoredRun
from llenvs.analysis.summary import STEP_TOTAL
from llenvs.analysis.tasks import task_key
from llenvs.core.log import MONITORED
from llenvs.core.records import action_of, observation_of
from llenvs.core.state import Action, Observation
from llenvs.errors import InputError
from llenvs.runs.episodes import with_system_prompt
from llenvs.runs.export_files import Rows
from llenvs.store.reading import read_meta, read_step
from llenvs.text import digest, to_json, well_formed
from llenvs.turns import Message, message_text

_COLUMNS = {
    "dpo": ["prompt", "chosen", "rejected", "chosen_reward", "rejected_reward"],
    "sft": ["prompt", "completion", "reward"],
}

DRAFTS = ("final", "first", "all")

# The first and last steps of episodes. A trainer's evaluation and a monitor's scores are not for training.
_STEPS = f"""
    WITH transcripts AS MATERIALIZED (
        SELECT episode FROM conversations JOIN links ON links.id = graded_id JOIN steps ON steps.id = step
        WHERE done AND turn AND previous_id IS NOT NULL)
    SELECT last.id, last.turn, last.done, last.episode IN transcripts, own.graded_id, {STEP_TOTAL},
        iif(last.turn OR own.tools_id, (SELECT total(reward) FROM steps WHERE episode = last.episode), NULL),
        last.turn AND last.turn + 1 != (SELECT count(*) FROM steps WHERE episode = last.episode),
        last.truncated OR own.graded_truncated OR min(floor) IS NOT NULL, response.text, own.turns_id,
        prompt.text, first.reference, json_array(
            last.environment, opening.tools_id, json_extract(last.extra, '$.group'),
            max(json_extract(metadata, '$.group')))
    FROM steps AS last JOIN signals ON signals.step = last.id
    JOIN steps AS first ON first.id = iif(
        last.turn, (SELECT id FROM steps WHERE episode = last.episode ORDER BY turn LIMIT 1), last.id)
    JOIN texts AS prompt ON prompt.id = first.prompt_id JOIN texts AS response ON response.id = last.response_id
    LEFT JOIN conversations AS own ON own.step = last.id LEFT JOIN conversations AS opening ON opening.step = first.id
    WHERE (last.done OR NOT last.turn) AND NOT last.failed AND json_extract(last.extra, '$.evaluation') IS NULL
        AND last.environment NOT LIKE '%{MONITORED}' GROUP BY last.id
    HAVING NOT max(any_blamed) AND (min(floor) IS NOT NULL OR (NOT max(signals.failed) AND count(signals.reward)))
    ORDER BY last.environment, last.task_index, last.episode"""


class _Candidate(NamedTuple):
    step: int
    reward: float
    response: str | int
    """Equal for two copies of one response."""
    may_win: bool
    may_lose: bool = True
    all_turns: bool = False
    """It is every turn of its episode, with the environment's replies."""


class Examples:
    """The rows of an SFT export, or given a `margin`, of a DPO export."""

    def __init__(self, run: StoredRun, min_reward: float, margin: float | None, chat: bool, drafts: str) -> None:
        self._run, self._chat, self._columns = run, chat, _COLUMNS["sft" if margin is None else "dpo"]
        self._drafts, self._system_prompt = drafts, system_prompt_of(run.connection)
        self._picks = list(self._pick(min_reward, margin))
        self._has_tools = run.connection.execute("SELECT count(tools_id) FROM conversations").fetchone()[0] > 0

    def __len__(self) -> int:
        return len(self._picks)

    def rows(self) -> Rows:
        for pick in self._picks:
            questions, answers = zip(*map(self._read, pick), strict=True)
            texts: list[Any]
            if self._chat:
                texts = [with_system_prompt(questions[0], self._system_prompt)]
                texts += [answer.original.messages for answer in answers]
            else:
                texts = [questions[0].question, *map(_plain_text, answers)]
            row = dict(zip(self._columns, [*texts, *(each.reward for each in pick)], strict=True))
            # As JSON, which TRL parses: Arrow would merge the schemas' keys, and give each tool all the others'.
            yield row | ({"tools": to_json(questions[0].tools)} if self._chat and self._has_tools else {})

    def schema(self) -> Any:
        """Turns with more than a role and text are Arrow's JSON, which `datasets` loads as they were."""
        import pyarrow as pa

        text = pa.string()
        if self._chat:
            turns = (
                turn for row in self.rows() for name in self._columns[: -len(self._picks[0])] for turn in row[name]
            )
            plain = all(turn.keys() == {"role", "content"} and isinstance(turn["content"], str) for turn in turns)
            text = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}) if plain else pa.json_())
        columns = {name: pa.float64() if name.endswith("reward") else text for name in self._columns}
        return pa.schema(columns | ({"tools": pa.string()} if self._chat and self._has_tools else {}))

    def _candidates(self) -> Iterator[tuple[str, _Candidate]]:
        """Each response that `drafts` allows, with its task."""
        for row in self._run.connection.execute(_STEPS):
            step, turn, done, is_transcript, graded, total, paid, branched, unfit, text, turns, *task = row
            own = _Candidate(step, total, graded or turns or digest(text.strip())[:32], may_win=not unfit)
            if done and not turn:  # A tool episode that was judged whole is one step, which bears its costs.
                yield task_key(*task), own if paid is None else own._replace(reward=paid)
            elif is_transcript:
                if done:
                    yield task_key(*task), own._replace(reward=paid)
            elif self._drafts == "all":
                if done and not branched:
                    yield task_key(*task), own._replace(reward=paid, response=step, all_turns=True)
            elif graded and self._drafts == "final":  # The last draft may be chosen, and the first rejected.
                yield task_key(*task), own._replace(may_win=done and not unfit, may_lose=not done)
            elif not turn:  # A later turn that is no draft does not answer the first prompt.
                yield task_key(*task), own

    def _pick(self, min_reward: float, margin: float | None) -> Iterator[list[_Candidate]]:
        groups: dict[str, list[_Candidate]] = {}
        for task, candidate in self._candidates():
            groups.setdefault(task, []).append(candidate)
        for group in groups.values():
            worthy = [each for each in group if each.may_win and each.reward >= min_reward]
            best = next(filter(self._is_answer, sorted(worthy, key=lambda each: -each.reward)), None)
            if best is not None and margin is None:
                yield [best]
            elif best is not None and margin is not None:
                others = (each for each in group if each.may_lose and each.response != best.response)
                worst = min(others, key=lambda each: each.reward, default=best)
                lead = round(best.reward - worst.reward, 9)  # Sums that differ only by rounding are a tie.
                if lead > 0 and lead >= margin:
                    yield [best, worst]

    def _read(self, candidate: _Candidate) -> tuple[Observation, Action]:
        episode = self._run.episode(candidate.step)
        if self._drafts != "final" and not episode.last.turn:  # As it was written, with any <submit/>.
            return episode.question, action_of(episode.last)
        if not candidate.all_turns:
            return episode.question, episode.answer
        db, turns = self._run.connection, list[Message]()
        ids = db.execute("SELECT id FROM steps WHERE episode = ? ORDER BY turn", (episode.last.episode,)).fetchall()
        steps = [read_step(db, id, calls=False) for (id,) in ids]
        for step in steps:
            seen = observation_of(step).as_messages() if turns else []
            turns += reversed(list(takewhile(lambda turn: turn["role"] != "assistant", reversed(seen))))
            turns += action_of(step).original.messages
        return observation_of(steps[0]), Action.from_messages(turns)

    def _is_answer(self, candidate: _Candidate) -> bool:
        """Whether the agent said or did anything besides thinking."""
        answer = self._run.episode(candidate.step).answer
        own = [turn for turn in answer.messages if turn.role == "assistant"]
        return not answer.unfinished and any(turn.text.strip() or turn.tool_calls for turn in own)


def plain_turns(observation: Observation, system_prompt: str | None) -> list[dict[str, str]]:
    """The chat that a policy is shown, with each turn as a role and text."""
    turns = with_system_prompt(observation, system_prompt)
    return [{"role": turn["role"], "content": well_formed(message_text(turn))} for turn in turns]


def system_prompt_of(db: sqlite3.Connection) -> str | None:
    prompt: str | None = read_meta(db).get("config", {}).get("system_prompt")
    return prompt


def _plain_text(answer: Action) -> str:
    if len(answer.turns) > 1 or answer.tool_calls:
        raise InputError("Responses with tool calls or several turns have no plain text. Leave out --plain.")
    return answer.with_thinking if answer.original.turns else answer.original.text
