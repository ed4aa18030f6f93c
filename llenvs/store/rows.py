"""Turning records into rows, so that each piece of text is stored once.

A conversation is a chain of `links`, each of which names the one before it. A link's id is a digest of the chain up
to it, so the steps of an episode share their earlier turns. A long text that quotes those turns is such a chain too.
"""

import hashlib
import math
import sqlite3
from collections.abc import Sequence
from functools import cache
from typing import Any

from llenvs.store.records import StepRecord
from llenvs.text import to_json, well_formed
from llenvs.turns import Message

REMEMBERED_CHARACTERS = 16_000_000
ROWS_PER_STATEMENT = 512
SHORTEST_QUOTE = 24
"""A shorter turn takes less room than a link to it."""
_NULL = math.nan
"""SQLite stores NaN as NULL, and sqlite3 binds it four times as fast as None."""


class RowWriter:
    """Writes steps through one connection, inside its caller's transaction. After a rollback, make a new one.

    Args:
        lasting: Know a prompt again days later, by its digest, which is slower to write.
    """

    def __init__(self, connection: sqlite3.Connection, lasting: bool = False) -> None:
        self.connection, self._lasting = connection, lasting
        self._rows: dict[str, list[tuple[Any, ...]]] = {
            table: [] for table in ("texts", "links", "steps", "conversations", "signals", "calls")
        }
        self._text_ids: dict[str, int] = {}
        self._link_ids: dict[tuple[int | None, str, str | None], int] = {}
        self._slices: dict[str, tuple[int, int, int]] = {}
        self._latest_prompt: tuple[Sequence[Message], int | None] = (), None
        self._characters = self._last_text = 0

    def write(self, steps: Sequence[StepRecord]) -> None:
        last_step, self._last_text = self.connection.execute(
            "SELECT coalesce((SELECT max(id) FROM steps), 0), max(coalesce((SELECT max(id) FROM texts), 0), 0)"
        ).fetchone()
        for step_id, step in enumerate(steps, last_step + 1):
            self._add_step(step_id, step)
        self.flush()

    def flush(self) -> None:
        for table, rows in self._rows.items():
            insert(self.connection, table, rows, "OR IGNORE" if table in ("texts", "links") else "")
            rows.clear()
        if self._characters > REMEMBERED_CHARACTERS:
            self._text_ids, self._link_ids, self._slices, self._characters = {}, {}, {}, 0

    def add_conversation(self, step_id: int, step: StepRecord, quotes_id: int | None = None) -> None:
        """Add the row that holds a step's turns and tools."""
        tools = self._text_id(to_json(step.tools), True) if step.tools else None
        graded, *how = step.graded or ((), None, None)
        chains = self._prompt_chain(step), self._chain(step.turns), self._chain(graded)
        self._rows["conversations"].append((step_id, tools, quotes_id, *chains, *how))

    def _add_step(self, step_id: int, step: StepRecord) -> None:
        text_id, lasting, rows = self._text_id, self._lasting, self._rows
        several_turns = bool(step.turn or step.turns or not step.done)
        quotable = _quotable(step) if several_turns else ()
        quotes_id, prompt = self._quote(step.prompt, quotable) if step.turn else (None, step.prompt)
        text_ids = text_id(prompt, lasting), text_id(step.response, several_turns)
        if step.messages or step.turns or step.tools or step.graded or quotes_id:
            self.add_conversation(step_id, step, quotes_id)
        reference = None if step.reference is None else to_json(step.reference)
        # Flags go as ints, which sqlite3 binds several times faster than bools.
        outcome = +step.truncated, step.reward, +step.failed, step.time, to_json(step.extra), step.thinking_format
        rows["steps"].append((step_id, *step[:4], +step.done, *text_ids, reference, *outcome))
        for position, signal in enumerate(step.signals):
            details = (
                signal.error and well_formed(str(signal.error)),
                None if signal.feedback is None else text_id(signal.feedback),
                to_json(signal.metadata) if signal.metadata else "{}",
            )
            status = signal.status, +signal.any_blamed, signal.floor
            rows["signals"].append((step_id, position, *signal[:4], +signal.failed, *details, *status))
            for number, call in enumerate(signal.calls):
                quotes_id, prompt = self._quote(call["prompt"], quotable) if quotable else (None, call["prompt"])
                # Cut around the response, so that what a group's prompts share is stored once.
                texts = call["system_prompt"], *prompt.rpartition(step.response or "\0"), call["reply"]
                ids = map(text_id, texts, (lasting, lasting, False, lasting, False))
                ending = call["finish_reason"], call["error"] and well_formed(call["error"])
                usage = call["prompt_tokens"], call["completion_tokens"], call["cost"], call["latency"], +call["cached"]
                rows["calls"].append((step_id, position, number, call["model"], *ids, *ending, *usage, quotes_id))

    def _text_id(self, text: str | None, by_digest: bool = False) -> int | None:
        if text is None:
            return None
        known = self._text_ids.get(text)
        if known is None or (by_digest and known > 0):
            self._last_text += 1
            known = self._text_ids[text] = _digest_id(text) if by_digest else self._last_text
            self._rows["texts"].append((known, well_formed(text)))
            self._characters += len(text) + 100
        return known

    def _prompt_chain(self, step: StepRecord) -> int | None:
        if step.messages != self._latest_prompt[0]:  # The responses of a group come together, with one prompt.
            if step.prompt and not step.turn:
                self._find_slices(step.messages, step.prompt)
            self._latest_prompt = step.messages, self._chain(step.messages)
        return self._latest_prompt[1]

    def _find_slices(self, messages: Sequence[Message], prompt: str) -> None:
        """Note where each turn lies in a task's prompt, which is stored whole, so that its link can point there."""
        if "\0" in prompt or well_formed(prompt) != prompt:  # SQL would count its characters differently.
            return
        end = 0
        for message in messages:
            if isinstance(content := message.get("content"), str) and (start := prompt.find(content, end)) >= 0:
                end = start + len(content)
                self._slices.setdefault(content, (self._text_ids[prompt], start, len(content)))

    def _chain(self, messages: Sequence[Message]) -> int | None:
        """The id of the last link of a conversation. A link's label is its message's JSON, less the text."""
        last = None
        for message in messages:
            if isinstance(content := message.get("content"), str):
                last = self._link(last, to_json({**message, "content": None}), content)
            else:
                last = self._link(last, to_json(message), None)
        return last

    def _quote(self, text: str, turns: Sequence[str]) -> tuple[int | None, str]:
        """A chain for `text` up to the last of `turns` in it, and the rest. A label is what precedes a turn."""
        last, end = None, 0
        for turn in turns:
            if (start := text.find(turn, end)) >= 0:
                last, end = self._link(last, text[end:start], turn), start + len(turn)
        return last, text[end:]

    def _link(self, previous: int | None, label: str, text: str | None) -> int:
        if (key := (previous, label, text)) not in self._link_ids:
            place = self._slices.get(text) if text else None
            self._link_ids[key] = link_id = _digest_id(to_json(key))
            row = link_id, previous, self._text_id(label, True), *(place or (self._text_id(text, True), None, None))
            self._rows["links"].append(row)
            self._characters += len(label) + len(text or "") + 100
        return self._link_ids[key]


def insert(connection: sqlite3.Connection, table: str, rows: Sequence[tuple[Any, ...]], conflict: str = "") -> None:
    """Insert many rows to a statement. `executemany` would contend with the event loop for the GIL on every row."""
    start = 0
    while start < len(rows):
        # Powers of two keep the statements few enough to stay prepared.
        count = min(ROWS_PER_STATEMENT, 1 << (len(rows) - start).bit_length() - 1)
        values = [_NULL if value is None else value for row in rows[start : start + count] for value in row]
        connection.execute(_insertion(table, conflict, len(rows[0]), count), values)
        start += count


@cache
def _insertion(table: str, conflict: str, columns: int, rows: int) -> str:
    return f"INSERT {conflict} INTO {table} VALUES " + ",".join([f"({','.join('?' * columns)})"] * rows)


def _quotable(step: StepRecord) -> list[str]:
    """The texts of a step's turns, in the order in which a prompt would show them."""
    own = [turn.get("content") for turn in step.turns] or [step.response]
    texts = [*(turn.get("content") for turn in step.messages), *own]
    if step.graded:
        texts += [turn.get("content") for turn in step.graded.turns]
    return [text for text in texts if isinstance(text, str) and len(text) >= SHORTEST_QUOTE]


def _digest_id(text: str) -> int:
    """An id made from the text. It is negative, and so apart from the ids that count up."""
    return -1 - (int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()) >> 1)
