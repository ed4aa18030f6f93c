"""Keeping secrets out of stored configs. What is passed on to another package has no type, so they go by its name."""

import re
from typing import Any

_SECRET_NAME = re.compile(r"(?i)(?:.*[-_])?(?:api[-_]?key|key|token|secret|password|authorization|headers)")


def without_secrets(value: Any) -> Any:
    """`value` without the entries, at any depth, whose names are those of keys, tokens or headers."""
    if not isinstance(value, dict):
        return value
    return {key: without_secrets(each) for key, each in value.items() if not _SECRET_NAME.fullmatch(str(key))}
