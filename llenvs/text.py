"""Rules for model text that several layers share."""

_OPEN, _CLOSE = "<think>", "</think>"


def well_formed(text: str) -> str:
    """`text` with lone surrogates, which UTF-8 cannot carry, replaced by U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def opens_thinking(prompt: str) -> bool:
    """Whether a reply to `prompt` begins inside a thinking block."""
    return prompt.rstrip().endswith(_OPEN)


def without_thinking(response: str, *, opened: bool = False) -> str | None:
    """What follows the leading thinking block, or None if that block never closes.

    `opened` says that the prompt holds the opening tag. A closing tag elsewhere hides nothing.
    """
    if not opened and not response.lstrip().startswith(_OPEN):
        return response
    _, closed, answer = response.partition(_CLOSE)
    return answer.lstrip() if closed else None
