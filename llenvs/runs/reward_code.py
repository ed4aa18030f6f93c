"""Digests of the user's own reward code, by which a resumed run notices an edit."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from llenvs.config.secrets import IMPORT_PATH


def code_digests(config: Any) -> dict[str, str]:
    """A digest, by name, of each module that the built `config` names and of the user's modules that those import."""
    digests: dict[str, str] = {}
    for named in _named_modules(config):
        if not (file := getattr(sys.modules.get(named), "__file__", None)):
            continue
        root = Path(file).parents[named.count(".") + (Path(file).stem == "__init__")]
        installed, pending = root.name.endswith("-packages"), [named]
        while pending:
            package = (name := pending.pop()).partition(".")[0]
            is_library = package in ("llenvs", *sys.stdlib_module_names) or (
                installed and package != named.split(".")[0]
            )
            if name not in digests and not is_library and (source := _source_file(root, name)):
                code = source.read_bytes()
                digests[name] = hashlib.sha256(code).hexdigest()
                pending += _imports(code, name if source.stem == "__init__" else name.rpartition(".")[0])
    return digests


def _named_modules(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and (path := IMPORT_PATH.fullmatch(str(value.get("path")))):
        yield path[1]
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _named_modules(each)


def _source_file(root: Path, module: str) -> Path | None:
    base = root.joinpath(*module.split("."))
    return next((file for file in (base / "__init__.py", base.with_suffix(".py")) if file.is_file()), None)


def _imports(code: bytes, package: str) -> Iterator[str]:
    """Every name that the code imports and that may be a module."""
    with suppress(SyntaxError, ImportError):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield (module := resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{module}.{each.name}" for each in node.names)
