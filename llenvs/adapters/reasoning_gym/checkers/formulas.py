"""Work out a formula's value by walking its syntax tree. Nothing is executed, and the work is bounded."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

_LONGEST = 5_000
_LARGEST_POWER = 1_000
_LARGEST_VALUE = 10**1_000
_LARGEST_ARGUMENT = 10**6

_SPELLINGS = {
    "^": "**", "×": "*", "·": "*", "÷": "/", "−": "-", "\\times": "*", "\\cdot": "*", "\\div": "/",
    "\\left": "", "\\right": "", "{": "(", "}": ")", "$": "", "`": "",
}  # fmt: skip
_OPERATIONS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.Pow: operator.pow, ast.USub: operator.neg, ast.UAdd: operator.pos,
}  # fmt: skip


def read_formula(text: str) -> ast.expr:
    """The syntax tree of `text`, in which 2x means 2*x, ^ is a power and |x| is abs(x)."""
    if len(text) > _LONGEST:
        raise ValueError("too long for a formula")
    for spelling, plain in _SPELLINGS.items():
        text = text.replace(spelling, plain)
    text = re.sub(r"\|([^|]+)\|", r"(abs(\1))", " ".join(text.split()))
    if not re.fullmatch(r"[A-Za-z0-9 .+\-*/()]+", text):
        raise ValueError("not a formula")
    try:
        return ast.parse(re.sub(r"(?<=[\d).]) ?(?=[A-Za-z(])", "*", text), mode="eval").body
    except (SyntaxError, MemoryError) as error:
        raise ValueError("not a formula") from error


def evaluate(node: ast.expr, names: Mapping[str, Any], number: Callable[[str], Any] = Fraction) -> Any:
    """The value of `node`. `names` holds its variables and functions, and `number` reads its literals."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as literal):
                return number(repr(literal))
            case ast.Name(id=name) if name in names and not callable(names[name]):
                return names[name]
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATIONS:
                return _OPERATIONS[type(op)](value(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATIONS:
                second = _within(_LARGEST_POWER, value(right)) if isinstance(op, ast.Pow) else value(right)
                return _within(_LARGEST_VALUE, _OPERATIONS[type(op)](value(left), second))
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if callable(names.get(name)):
                return names[name](_within(_LARGEST_ARGUMENT, value(argument)))
        raise ValueError("not arithmetic")

    return value(node)


def _within(limit: int, value: Any) -> Any:
    if not abs(value) <= limit or 0 < abs(value) * _LARGEST_VALUE < 1:
        raise OverflowError("out of range")
    return value
