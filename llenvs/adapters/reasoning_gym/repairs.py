"""Repair the entries that would punish a right answer, and draw again for those that have none.

- Any task with an empty reference is drawn again.
- `codeio` leaves out programs that use files or the clock, crash, or give random output. It asks only for outputs,
  since checking an input would run a program on model text. With `input_prediction_probability` below 1 it asks for
  inputs too, and pays only the recorded one.
- `game_of_life_halting` shows a large board whole, and `intermediate_integration` has its reference worked out.
- `polynomial_equations` is reworded, since it said to round down where the reference rounds up.
- `propositional_logic` rules out a copy of a premise. It is drawn again if the premises contradict each other, or lead
  to nothing short and new.
- `time_intervals` has its milliseconds corrected, and is drawn again where the reference ignores a time.
- `jugs` is drawn again where the reference is "No solution", and `tsumego` where its move is not the best capture.
- Some levels of `caesar_cipher`, `jugs`, `knight_swap`, `modulo_grid`, `propositional_logic`, `rubiks_cube`, `sokoban`
  and `survo` set options that give no task. They are held to the nearest options that work.
"""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

import sympy

from llenvs.adapters.reasoning_gym.checkers.logic import Premises
from llenvs.adapters.reasoning_gym.checkers.puzzles import best_captures

Entry = dict[str, Any]

_IMPORT = re.compile(r"^[ \t]*(?:from (\w+)\S* import|import (.+))", re.MULTILINE)
_PURE_MODULES = frozenset({
    "abc", "array", "base64", "binascii", "bisect", "calendar", "cmath", "collections", "copy", "dataclasses",
    "datetime", "decimal", "enum", "fractions", "functools", "hashlib", "heapq", "itertools", "json", "math", "numbers",
    "numpy", "operator", "queue", "random", "re", "scipy", "statistics", "string", "struct", "sympy", "typing",
})  # fmt: skip
_IMPURE_CALL = re.compile(
    r"\b(?:open|input|exit|quit|id|now|today|utcnow|save\w*|load(?:txt)?|tofile|seterr|set_printoptions|__import__)\("
    r"|\b(?:default_rng|RandomState|Random|seed)\(\)|SystemRandom|np\.empty"
)


def repaired(name: str, entry: Entry) -> Entry | None:
    """`entry`, repaired if need be, or None if another must be drawn."""
    if entry["answer"] is not None and not str(entry["answer"]).strip():
        return None  # The right answer would be the empty response.
    return _REPAIRS[name](entry) if name in _REPAIRS else entry


def is_pure(program: Entry) -> bool:
    """Whether a codeio program only computes. It is run to make a task, and some use files, sockets or the clock."""
    code = f"{program['code_sample']}\n{program['input_generator']}"
    imports = [name for one, several in _IMPORT.findall(code) for name in (one or several.partition("#")[0]).split(",")]
    return not _IMPURE_CALL.search(code) and all(re.split(r"\W", name.strip())[0] in _PURE_MODULES for name in imports)


def _codeio(entry: Entry) -> Entry | None:
    """Drop a program that crashed, which is recorded with no input and no output."""
    return None if entry["metadata"]["input_data"] == entry["metadata"]["output_data"] == {} else entry


def _intermediate_integration(entry: Entry) -> Entry:
    """Finish an integral that the answer leaves undone. This parses the library's own text, never a model's."""
    if "Integral" not in entry["answer"]:
        return entry
    return {**entry, "answer": f"{sympy.parse_expr(entry['answer'].removesuffix(' + C')).doit()} + C"}


def _jugs(entry: Entry) -> Entry | None:
    """Drop a puzzle recorded as unsolvable. It has a solution, but the library searches with three jugs only."""
    return None if "No solution" in entry["answer"] else entry


def _polynomial_equations(entry: Entry) -> Entry:
    """Correct the question, which asks for rounding down where the answer rounds up."""
    return {**entry, "question": entry["question"].replace("rounding down when", "rounding away from zero when")}


def _propositional_logic(entry: Entry) -> Entry | None:
    """Rule out a copy of a premise, and drop a question that then has no answer."""
    if (example := Premises(entry["metadata"]).example()) is None:
        return None
    rule = "The conclusion must not be a tautology, and no part of it may be equivalent to a premise."
    metadata = {**entry["metadata"], "example_answer": example}
    return {**entry, "question": f"{entry['question']} {rule}", "metadata": metadata}


def _rush_hour(entry: Entry) -> Entry:
    """Record the board with the letters that the question shows."""
    shown = "".join(entry["question"].rpartition("Board:")[2].split()).replace(".", "o")
    return {**entry, "metadata": {**entry["metadata"], "board_config": shown}}


def _time_intervals(entry: Entry) -> Entry | None:
    facts = entry["metadata"]
    if re.search(r"day\) \d", entry["question"]) or entry["answer"].startswith("-"):
        return None  # The answer ignores the times after a weekday in brackets, or the end comes before the start.
    if not facts["task_type"].startswith("time"):
        return entry
    start, end = (datetime.fromisoformat(facts[key]) for key in ("start_time", "end_time"))
    # The milliseconds are cut from a float, so half of them are one too few. The recorded times carry today's date.
    answer = re.sub(r"\.\d+$", f".{(end - start).microseconds // 1000:03d}", entry["answer"])
    times = {"start_time": str(start.time()), "end_time": str(end.time())}
    return {**entry, "answer": answer, "metadata": {**facts, **times}}


def _tsumego(entry: Entry) -> Entry | None:
    """Drop a puzzle whose recorded move captures nothing, because a decoy stone has freed the group."""
    return entry if entry["answer"] in best_captures(entry["metadata"]["board"]) else None


_REPAIRS: dict[str, Callable[[Entry], Entry | None]] = {
    "codeio": _codeio,
    "intermediate_integration": _intermediate_integration,
    "jugs": _jugs,
    "polynomial_equations": _polynomial_equations,
    "propositional_logic": _propositional_logic,
    "rush_hour": _rush_hour,
    "time_intervals": _time_intervals,
    "tsumego": _tsumego,
}
