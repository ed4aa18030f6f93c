"""Which of the names in some tests are the solution's to define. It must not get to define what checks it."""

import ast
import builtins
import importlib
import re
import symtable
import sys
from collections.abc import Iterable

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)

_USUAL_IMPORTS = """
from collections import Counter, OrderedDict, defaultdict, deque
from copy import deepcopy
from decimal import Decimal
from fractions import Fraction
from math import isclose
import numpy as np
import pandas as pd
import sympy as sp
from numpy import allclose, array_equal
from pytest import approx
"""
_STAR_IMPORT = re.compile(r"^from (bisect|collections|functools|heapq|itertools|math|string|typing) import \*", re.M)


def solution_names(
    prompt: str, tests: str, first: list[ast.stmt], reference: str, entry_point: str
) -> tuple[list[str], str]:
    """Of the names that the tests use and do not define: those that the solution must, and imports for the others.

    MBPP's tests count on the imports of its `reference` solution, and a few call a function named like a built-in.
    Where nothing else is left to define, the solution's is the function that the `first` test calls. An `entry_point`
    is all that it defines.
    """
    used, defined = global_names(tests)
    stubs = {each.name for each in ast.parse(prompt).body if isinstance(each, DEFINITIONS) and _is_stub(each)}
    entry = names_in([ast.parse(entry_point)])
    free = used - defined - (global_names(prompt)[1] - stubs) - entry
    given = parsed_if_python(f"{_USUAL_IMPORTS}\n{reference}") or parsed_if_python(_USUAL_IMPORTS)
    written = stubs | {each.name for each in given if isinstance(each, DEFINITIONS)}
    imports = [each for each in given if isinstance(each, IMPORTS) and global_names(ast.unparse(each))[1] & free]
    modules = {name for name in free & sys.stdlib_module_names if re.search(rf"\b{name}\.", tests)}
    if "import *" not in prompt + tests:
        modules |= _used_like_modules(free | entry, tests) - entry - global_names(source_of(given))[1]
    libraries = [builtins, *map(importlib.import_module, _STAR_IMPORT.findall(f"{prompt}\n{tests}"))]
    provided = {*modules, *global_names(source_of(imports))[1], *(name for each in libraries for name in vars(each))}
    called = [each.func for statement in first for each in ast.walk(statement) if isinstance(each, ast.Call)]
    first_called = [each.id for each in called if isinstance(each, ast.Name) and each.id in free][:1]
    names = sorted(entry or free - (provided - written)) or first_called
    needed = [each for each in imports if global_names(ast.unparse(each))[1] & (free - set(names))]
    return names, "\n".join([source_of(needed), *(f"import {module}" for module in sorted(modules))])


def _used_like_modules(names: set[str], tests: str) -> set[str]:
    """The lower-case names that only ever come before a dot, as `torch` does, if another is left to be tested."""
    nodes = list(ast.walk(ast.parse(tests)))
    before_dots = [each.value for each in nodes if isinstance(each, ast.Attribute)]
    elsewhere = {each.id for each in set(nodes) - set(before_dots) if isinstance(each, ast.Name)}
    dotted = {name for name in names - elsewhere - set(vars(builtins)) if name.islower()}
    return dotted if names - dotted - set(vars(builtins)) else set()


def global_names(source: str) -> tuple[set[str], set[str]]:
    """The global names that some code mentions, and those that it defines."""
    tables = [symtable.symtable(source, "<test>", "exec")]
    for table in tables:
        tables += table.get_children()
    used = {each.get_name() for table in tables for each in table.get_symbols() if each.is_global()}
    return used, {each.get_name() for each in tables[0].get_symbols() if each.is_assigned() or each.is_imported()}


def names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def parsed_if_python(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError):
        return []


def source_of(statements: Iterable[ast.stmt]) -> str:
    return "\n".join(map(ast.unparse, statements))


def _is_stub(definition: ast.stmt) -> bool:
    """Whether a function, or any method of a class, has only a docstring, `...` or `pass` for a body."""

    def is_filler(line: ast.stmt) -> bool:
        return isinstance(line, ast.Pass) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))

    return any(all(map(is_filler, each.body)) for each in ast.walk(definition) if isinstance(each, ast.FunctionDef))
