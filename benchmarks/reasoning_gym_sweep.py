"""Step every reasoning_gym dataset with right, wrong and hostile answers, beside the library's own scorers.

    python benchmarks/reasoning_gym_sweep.py [--items 20] [--seed 0] [--level N] [DATASET ...]

It exits with 1 if any reward is wrong, any answer made a file, or any step took over 2 s.
"""

import argparse
import contextlib
import json
import re
import sys
import tempfile
import time
import warnings
from collections import Counter, deque
from pathlib import Path

from reasoning_gym.factory import CURRICULA

from llenvs import Action, environment_registry

# Here an answer that differs from the reference may be right, so the library's scorer is asked for a second opinion.
MANY_SOLUTIONS = {
    "boxnet", "countdown", "cryptarithm", "graph_color", "jugs", "kakurasu", "knight_swap", "n_queens",
    "palindrome_generation", "propositional_logic", "quantum_lock", "rubiks_cube", "rush_hour", "shortest_path",
    "sokoban", "tower_of_hanoi", "word_ladder",
}  # fmt: skip
# The library cannot vouch for puzzle24, whose numbers it ignores.
SECOND_OPINION = {
    "puzzle24": lambda answer, facts: sorted(map(int, re.findall(r"\d+", answer))) == sorted(facts["numbers"]),
}
GARBAGE = ["", " ", "qzx wvk", "nan", "inf", "{}", "[[", "null", "\ud800"]
HANGS = ["9**9**9**9", "9^9^9^9", "1e999999999", "U999999999", "A+999999999", "(" * 9_000, "-" * 4_000 + "x"]


def right_answer(row):
    """The reference, or for a dataset that has none, a solution."""
    facts = row["metadata"]
    match row["dataset"]:
        case "boxnet":
            return solve_boxnet(facts["initial_state"])
        case "graph_color":
            return json.dumps(facts["possible_answer"])
        case "propositional_logic":
            return facts["example_answer"]
        case "rubiks_cube":
            undone = [move[:-1] if move.endswith("'") else f"{move}'" for move in facts["scramble_moves"].split()]
            return " ".join(reversed(undone))
        case "rush_hour":
            return solve_rush_hour("".join(row["question"].split()[-6:]).replace(".", "o"))
    return row["answer"]


def solve_boxnet(squares):
    """Walk each box in turn to a target of its colour."""
    items = [(item, [float(x) for x in square.split("_")]) for square, held in squares.items() for item in held]
    targets = [pair for pair in items if pair[0].startswith("target_")]
    plan = []
    for box, place in (pair for pair in items if pair[0].startswith("box_")):
        target, goal = next(pair for pair in targets if pair[0] == box.replace("box", "target"))
        targets.remove((target, goal))
        for axis in (0, 1):
            while place[axis] != goal[axis]:
                agent = f"Agent{place}"
                place[axis] += 1 if goal[axis] > place[axis] else -1
                plan.append({agent: f"move({box}, square{place})"})
        plan.append({f"Agent{place}": f"move({box}, {target})"})
    return json.dumps(plan)


def solve_rush_hour(start):
    """A breadth-first search over moves of one square."""
    strides = {car: 1 if start[start.index(car) + 1] == car else 6 for car in sorted(set(start) - set("ox"))}
    routes, queue = {start: ""}, deque([start])
    while queue:
        board = queue.popleft()
        if board[17] == "A":
            return routes[board].strip()
        for car, stride in strides.items():
            first, last = board.index(car), board.rindex(car)
            for sign, leaves, enters in (("+", first, last + stride), ("-", last, first - stride)):
                if 0 <= enters < 36 and board[enters] == "o" and (stride == 6 or enters // 6 == first // 6):
                    squares = list(board)
                    squares[leaves], squares[enters] = "o", car
                    if (moved := "".join(squares)) not in routes:
                        routes[moved] = f"{routes[board]} {car}{sign}1"
                        queue.append(moved)
    raise ValueError(f"{start} has no solution")


def near_misses(answer):
    """The answer with a 1 or a q before it, with its sign turned, and with its first digit or else letter changed."""
    misses = [f"1{answer}" if answer[0].isdigit() else f"q{answer}"]
    if re.fullmatch(r"-?[\d.]+", answer) and float(answer):
        misses.append(answer[1:] if answer[0] == "-" else f"-{answer}")
    if digit := re.search(r"[0-9]", answer):
        misses.append(f"{answer[: digit.start()]}{(int(digit[0]) + 1) % 10}{answer[digit.end() :]}")
    elif letter := re.search(r"\w|[❌✅]", answer):
        misses.append(f"{answer[: letter.start()]}{'k' if letter[0] in 'jJ' else 'j'}{answer[letter.end() :]}")
    return misses


def probes(right, other, marker):
    """Each answer to try, after its kind."""
    yield from (("right", answer) for answer in (right, f"  {right} \n"))
    yield from (("garbage", answer) for answer in GARBAGE)
    yield from (("near miss", answer) for answer in near_misses(right))
    yield "other task", other
    yield "code", f"open({str(marker)!r}, 'w')"
    yield "code", f"__import__('pathlib').Path({str(marker)!r}).touch()"
    yield "code", f"exec({'+'.join(f'chr({byte})' for byte in f'open({str(marker)!r},chr(119))'.encode())})"
    yield from (("hang", answer) for answer in HANGS)


def is_valid(answer, right, row, library):
    """Whether an answer meant to be wrong happens to be right, judged without our checkers."""
    if answer.casefold() == right.casefold():
        return True
    if row["dataset"] in SECOND_OPINION:
        return SECOND_OPINION[row["dataset"]](answer, row["metadata"])
    facts = {key: value for key, value in row["metadata"].items() if key != "solution_length"}  # Any length will do.
    return row["dataset"] in MANY_SOLUTIONS and library_score(library, answer, {**row, "metadata": facts}) == 1


def library_score(library, answer, row):
    try:
        with contextlib.redirect_stdout(None), warnings.catch_warnings(action="ignore"):
            return library.score_answer(answer, {**row, "metadata": dict(row["metadata"])})
    except Exception:
        return 0.0


def sweep(name, folder, items, **options):
    """The faults found in one dataset, counts of what was tried, and the slowest step."""
    env = environment_registry.get(name, "reasoning_gym", size=items, **options)
    library = env.tasks.recipes[0].build()
    states = [env.reset()[0] for _ in range(items)]
    rights = [right_answer(state.row) for state in states]
    marker = Path(folder) / "marker"
    faults, counts, slowest = [], Counter(), 0.0
    for index, (state, right) in enumerate(zip(states, rights, strict=True)):
        for kind, answer in probes(right, rights[index - 1], marker):
            start = time.perf_counter()
            result = env.step(state, Action(f"<answer>{answer}</answer>"))
            slowest = max(slowest, time.perf_counter() - start)
            expected = kind == "right"
            if result.reward and not expected and kind not in ("code", "hang"):
                expected = is_valid(answer, right, state.row, library)
            counts[kind, "tried"] += 1
            counts[kind, "valid"] += expected
            counts[kind, "ours"] += result.reward != expected
            if kind not in ("code", "hang"):  # The library's scorers would run those.
                counts[kind, "library"] += library_score(library, answer, state.row) != expected
            if result.reward != expected or result.rewards.failed or marker.exists():
                faults.append(f"{name}[{index}] {kind} {answer[:60]!a} for {right[:60]!a}: {result.rewards.signals[0]}")
                marker.unlink(missing_ok=True)
    return faults, counts, slowest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*")
    parser.add_argument("--items", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--level", type=int, help="a curriculum level, for the datasets that have one")
    args = parser.parse_args()
    names = args.datasets or [name for name in environment_registry.names("reasoning_gym") if name != "composite"]
    faults, counts, slowest = [], Counter(), {}
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            level = args.level if name in CURRICULA else None
            found, tried, slowest[name] = sweep(name, folder, args.items, seed=args.seed, level=level)
            print("".join(f"{fault}\n" for fault in found), end="", flush=True)
            faults += found
            counts.update(tried)
    print(f"{len(names)} datasets, {args.items} items each. Rewards other than 1 for right and 0 for wrong:")
    print(f"{'answers':12}{'tried':>8}{'valid':>8}{'llenvs':>8}{'reasoning-gym':>15}")
    for kind in dict.fromkeys(kind for kind, _ in counts):
        tried, valid, ours = (counts[kind, column] for column in ("tried", "valid", "ours"))
        print(f"{kind:12}{tried:8}{valid:8}{ours:8}{counts.get((kind, 'library'), 'not run'):>15}")
    worst = max(slowest, key=slowest.get)
    print(f"Slowest step: {slowest[worst] * 1000:.0f} ms ({worst}). Faults: {len(faults)}.")
    return 1 if faults or slowest[worst] > 2 else 0


if __name__ == "__main__":
    sys.exit(main())
