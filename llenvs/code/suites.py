"""Splitting Python tests into single tests."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from llenvs.code.expected import with_expected_values_guarded
from llenvs.code.names import DEFINITIONS, IMPORTS, global_names, names_in, parsed_if_python, solution_names, source_of
from llenvs.code.rows import Pair, text_in
from llenvs.errors import InputError

_LEFT_OUT = re.compile(r"(unit|py)test\.main\(|\Afrom solution import")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

# JSON has no tuples or number keys, and APPS wraps many a result in a list.
_MATCHES = """
def matches(result, expected):
    def plain(value):
        if isinstance(value, dict):
            return {str(key): plain(item) for key, item in value.items()}
        return [plain(item) for item in value] if isinstance(value, (list, tuple)) else value
    def same(a, b):
        if isinstance(a, list) and isinstance(b, list):
            return len(a) == len(b) and all(map(same, a, b))
        return a == b or (isinstance(a, float) and isinstance(b, float) and abs(a - b) <= 1e-6)
    return same(plain(result), plain(expected)) or same([plain(result)], plain(expected))
"""
_RUN_METHOD = """
def run_test_method(kind, name):
    if hasattr(kind, "setUpClass"):
        kind.setUpClass()
        return kind(name).debug()
    getattr(instance := kind(), "setup_method", lambda: None)()
    getattr(instance, name)()
"""


class Suite(NamedTuple):
    """Tests that call the solution."""

    prompt: str
    """The row's prompt, where that is Python. It runs before the solution."""
    helpers: str
    """The tests' own copy of the prompt, if they use anything that it defines."""
    setup: str
    """What the tests need, and that can run without the solution."""
    names: list[str]
    """What the solution must define. The tests take nothing else from it."""
    tests: list[str]
    as_written: list[str]
    """The tests as feedback quotes them."""


def build_suite(row: Mapping[str, Any], cases: Sequence[str | Pair]) -> Suite:
    setup = [text_in(row, "test_imports"), text_in(row, "test_setup_code")]
    if any(isinstance(case, Pair) for case in cases):
        setup.append(_MATCHES)
    sources = tuple(case if isinstance(case, str) else _as_assertion(case) for case in cases)
    entry_point = text_in(row, "entry_point").strip()
    try:
        return _build(_as_python(text_in(row, "prompt")), "\n".join(setup), sources, entry_point, text_in(row, "code"))
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"The task's tests cannot be read: {error}. Mend the row, or remove it.") from None


def _as_assertion(pair: Pair) -> str:
    if pair.function is None:
        raise InputError("The task mixes tests of a function with tests of standard input. Keep one kind.")
    arguments = pair.input if isinstance(pair.input, list | tuple) else [pair.input]
    return f"assert matches({pair.function}({', '.join(map(repr, arguments))}), {pair.output!r})"


@lru_cache(maxsize=256)
def _as_python(prompt: str) -> str:
    """The prompt if it is Python that defines something, with a body for a last function that has none, or else ""."""
    for source in (prompt, f"{prompt.rstrip()}\n        pass\n"):
        if any(isinstance(each, DEFINITIONS + IMPORTS) for each in parsed_if_python(source)):
            return source
    return ""


@lru_cache(maxsize=256)
def _build(prompt: str, setup: str, sources: tuple[str, ...], entry_point: str, reference: str) -> Suite:
    modules = [_as_imported(ast.parse(source).body) for source in sources]
    written = [node for each in [*modules, ast.parse(f"{prompt}\n{setup}").body] for node in _nodes(each)]
    if not any(map(_is_check, written)):
        raise ValueError("none of them asserts anything")
    if any(isinstance(node, ast.Assert) and isinstance(node.test, ast.Tuple) for node in written):
        raise ValueError("`assert (a, b)` passes whatever a and b are")
    whole = "\n".join([setup, *map(source_of, modules)])
    names, imports = solution_names(prompt, whole, modules[0], reference, entry_point)
    ready, pending = _split_setup(ast.parse(setup).body, names)
    tests: list[str] = []
    is_whole_file = len(modules) == 1 or bool(entry_point)  # Otherwise each item of a list is one test.
    for module in modules:
        if entry_point:
            module = _with_check_unfolded(module, entry_point)
        own_setup, rest = _split_setup(module, names) if is_whole_file else ([], module)
        ready += own_setup
        body = [*pending, *rest, *_calls_of_tests(module)]
        runs = _nodes([each for each in body if not isinstance(each, DEFINITIONS)])
        if any(isinstance(node, ast.Call) for node in runs) or any(map(_checks, body)):
            tests += _grouped(body) if is_whole_file else [source_of(body)]
            body = []
        pending = body  # An item that checks nothing, such as an import, leads up to the next.
    if not names or not tests:
        raise ValueError("none of them calls the solution")
    mentioned = names_in(map(ast.parse, [source_of(ready), *tests]))
    for each in (each for module in modules for each in module if isinstance(each, _FUNCTIONS)):
        is_unfolded = entry_point and each.name == "check"
        if each.name not in mentioned and not is_unfolded and _is_test_function(each, names):
            raise ValueError(f"nothing calls {each.name}, so it would not be checked")
    offered = global_names(prompt)[1] - set(names)
    uses_prompt = "import *" in prompt or offered & set(re.findall(r"\w+", "\n".join([setup, *sources])))
    setup, *guarded = with_expected_values_guarded([f"{imports}\n{source_of(ready)}", *tests], names)
    runner = _RUN_METHOD if "run_test_method" in mentioned else ""
    return Suite(prompt, prompt if uses_prompt else "", runner + setup, names, guarded, tests)


def _is_test_function(function: ast.FunctionDef | ast.AsyncFunctionDef, names: list[str]) -> bool:
    """Whether a function is a test in its own right, and no helper that may go unused."""
    is_named_so = function.name.startswith(("test", "check"))
    return bool(is_named_so or names_in([function]) & set(names)) and any(map(_is_check, ast.walk(function)))


def _split_setup(statements: list[ast.stmt], names: list[str]) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The opening statements that need nothing from the solution, and the rest."""
    needing = set(names)
    for place, statement in enumerate(statements):
        if not isinstance(statement, DEFINITIONS):
            if names_in([statement]) & needing or _checks(statement):
                return statements[:place], statements[place:]
        elif place + 1 < len(statements) and names_in([statement]) & needing:
            needing.add(statement.name)
    return statements, []


def _with_check_unfolded(module: list[ast.stmt], entry_point: str) -> list[ast.stmt]:
    """The module with the statements of HumanEval's `check(candidate)` at its end, so that each can be a test."""
    check = next((each for each in module if isinstance(each, ast.FunctionDef) and each.name == "check"), None)
    if check is None or not check.args.args:
        return module
    others = [each for each in module if each is not check and not _is_call_of(each, "check")]
    if "check" in names_in(others):  # The module runs it in its own way.
        return module
    inner = [each for each in check.body if not isinstance(each, ast.Assert)]
    try:
        compile(ast.Module(inner, []), "<test>", "exec")
    except SyntaxError:  # They cannot stand outside a function, so they are one test.
        return [*others, check, *ast.parse(f"check({entry_point})").body]
    return [*others, *ast.parse(f"{check.args.args[0].arg} = {entry_point}").body, *check.body]


def _calls_of_tests(module: list[ast.stmt]) -> Iterator[ast.stmt]:
    """A statement for each test function and method, which pytest or unittest would have found."""
    methods: dict[str, list[str]] = {}
    for each in module:
        if isinstance(each, _FUNCTIONS) and each.name.startswith("test"):
            if len(each.args.args) == len(each.args.defaults) and not any(_is_call_of(s, each.name) for s in module):
                runs = "__import__('asyncio').run({}())" if isinstance(each, ast.AsyncFunctionDef) else "{}()"
                yield from ast.parse(runs.format(each.name)).body
        elif isinstance(each, ast.ClassDef):
            bases = list(map(ast.unparse, each.bases))
            own = [method for method in each.body if isinstance(method, _FUNCTIONS) and method.name.startswith("test")]
            if any(isinstance(method, ast.AsyncFunctionDef) for method in own):
                raise ValueError(f"{each.name} has async test methods")
            inherited = [name for base in bases for name in methods.get(base, ())]
            methods[each.name] = list(dict.fromkeys([*inherited, *(method.name for method in own)]))
            if bases or "test" in each.name.lower():
                for name in methods[each.name]:
                    yield from ast.parse(f"run_test_method({each.name}, {name!r})").body


def _grouped(statements: list[ast.stmt]) -> Iterator[str]:
    """The source of each test: a statement that checks something, with those that lead up to it."""
    groups: list[list[ast.stmt]] = [[]]
    for statement in statements:
        groups[-1].append(statement)
        if _checks(statement):
            groups.append([])
    if len(groups) > 1:
        rest = groups.pop()
        groups[-1] += rest
    return (source_of(group) for group in groups if group)


def _checks(statement: ast.stmt) -> bool:
    """Whether running a statement tests something. `assert True` does not, and must earn no share."""
    if isinstance(statement, DEFINITIONS):
        return False
    if isinstance(statement, ast.Assert) and isinstance(statement.test, ast.Constant):
        return False
    return any(_is_check(node) or _called(node).startswith(("test", "run_test")) for node in ast.walk(statement))


def _is_check(node: ast.AST) -> bool:
    return isinstance(node, ast.Raise | ast.Assert) or _called(node).startswith(("assert", "raises", "fail", "exit"))


def _called(node: ast.AST) -> str:
    """The name of the function or method that a node calls, or ""."""
    return getattr(node.func, "id", None) or getattr(node.func, "attr", "") if isinstance(node, ast.Call) else ""


def _nodes(statements: list[ast.stmt]) -> Iterator[ast.AST]:
    return (node for each in statements for node in ast.walk(each))


def _as_imported(module: list[ast.stmt]) -> list[ast.stmt]:
    """The module with what it does only as a script moved up, less `unittest.main()` and imports of the solution.

    A bare comparison is asserted, since it would otherwise pass whatever its value.
    """
    statements: list[ast.stmt] = []
    for each in module:
        statements += each.body if isinstance(each, ast.If) and "__name__" in names_in([each.test]) else [each]
    return [
        ast.Assert(each.value) if isinstance(each, ast.Expr) and isinstance(each.value, ast.Compare) else each
        for each in statements
        if isinstance(each, (*DEFINITIONS, ast.Assert)) or not _LEFT_OUT.search(ast.unparse(each))
    ]


def _is_call_of(statement: ast.stmt, name: str) -> bool:
    return isinstance(statement, ast.Expr) and _called(statement.value) == name
