"""Answers that are formulas. Any that meets the question is right."""

import ast
from collections.abc import Iterable
from decimal import Decimal
from functools import partial
from typing import Any

import mpmath  # type: ignore[import-untyped]

from llenvs.adapters.reasoning_gym.checkers.formulas import evaluate, read_formula
from llenvs.adapters.reasoning_gym.checkers.problem import Problem
from llenvs.adapters.reasoning_gym.checkers.quantities import read_decimal, rounds_to

_OPERATORS = {"+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div}
_FUNCTIONS = ("sin", "cos", "tan", "sec", "csc", "cot", "asin", "acos", "atan", "sinh", "cosh", "tanh", "exp", "log")

# Formulas are compared at points that no short formula singles out, with digits to spare for a difference quotient.
_POINTS = ("0.3183098861", "0.7390851332", "1.4655712318", "-0.5671432904", "-1.3247179572")
_DIGITS, _STEP, _TOLERANCE = 120, "1e-40", "1e-50"


def countdown(answer: str, problem: Problem) -> bool:
    return _reaches(answer, problem.facts["target"], problem.facts["numbers"], _OPERATORS)


def puzzle24(answer: str, problem: Problem) -> bool:
    return _reaches(answer, 24, problem.facts["numbers"], problem.recipe.config().operators)


def _reaches(answer: str, target: int, numbers: list[int], operators: Iterable[str]) -> bool:
    """Whether the answer makes `target` from each of `numbers` once. It may end by stating the target."""
    working, equals, result = answer.partition("=")
    formula = read_formula(working)
    allowed = tuple(_OPERATORS[symbol] for symbol in operators)
    nodes = list(ast.walk(formula))
    return (
        (not equals or read_decimal(result) == target)
        and all(isinstance(node.op, allowed) for node in nodes if isinstance(node, ast.BinOp))
        and evaluate(formula, {}) == target
        and sorted(repr(node.value) for node in nodes if isinstance(node, ast.Constant)) == sorted(map(str, numbers))
    )


def decimal_result(answer: str, problem: Problem) -> bool:
    """The reference rounds at every step, so the true value, rounded once, is right too."""
    value, gold = read_decimal(answer), Decimal(problem.gold)
    if value == gold:
        return True
    exact = evaluate(read_formula(problem.row["question"].splitlines()[-1].removesuffix("= ?")), {})
    return rounds_to(value, exact, problem.recipe.config().precision - 1 - gold.adjusted())


def expanded_polynomial(answer: str, problem: Problem) -> bool:
    """The product must be multiplied out, or repeating the question would pay."""
    formula, gold = read_formula(answer), read_formula(problem.gold)
    if not _is_expanded(formula):
        return False
    context = _context()
    variables = sorted(problem.facts["variables"])
    for point in _POINTS[:3]:
        names = {name: context.mpf(point) + context.sqrt(2 + place) for place, name in enumerate(variables)}
        if not _close(context, evaluate(formula, names, context.mpf), evaluate(gold, names, context.mpf)):
            return False
    return True


def _is_expanded(formula: ast.expr) -> bool:
    match formula:
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub(), right=right):
            return _is_expanded(left) and _is_expanded(right)
    return not any(isinstance(node, ast.Add | ast.Sub) for node in ast.walk(formula))


def antiderivative(answer: str, problem: Problem) -> bool:
    """Whether the answer's slope is the integrand, at each point where that is real."""
    context = _context()
    variable = problem.facts["variable"]
    names = {name: getattr(context, name) for name in (*_FUNCTIONS, "sqrt", "ln")}
    names |= {f"arc{name}": names[f"a{name}"] for name in ("sin", "cos", "tan")} | {"abs": abs, "Abs": abs}
    names |= {"E": context.exp(1), "e": context.exp(1), "pi": context.acos(-1), "C": context.euler + 0}
    names["c"] = names["C"]

    def at(formula: ast.expr, x: Any) -> Any:
        # The question's own examples write x for X.
        return evaluate(formula, {**names, variable: x, variable.swapcase(): x}, context.mpf)

    candidate, integrand = (partial(at, read_formula(text)) for text in (answer, problem.facts["integrand"]))
    step = context.mpf(_STEP)
    slopes = [(x, slope) for x in map(context.mpf, _POINTS) if not (slope := integrand(x)).imag]
    return bool(slopes) and all(
        _close(context, (candidate(x + step) - candidate(x - step)) / (2 * step), slope) for x, slope in slopes
    )


def _context() -> Any:
    """A context of its own for each check, since mpmath changes a context's precision as it works."""
    context = mpmath.MPContext()
    context.dps = _DIGITS
    return context


def _close(context: Any, value: Any, exact: Any) -> bool:
    return bool(abs(value - exact) <= context.mpf(_TOLERANCE) * (1 + abs(exact)))
