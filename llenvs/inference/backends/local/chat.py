"""From messages to tokens and back."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

from llenvs.inference.backends.local.jobs import Tokens
from llenvs.inference.backends.local.tools import CALL_TAGS, with_tools_as_text
from llenvs.inference.conversation import function_of, uses_tools, with_paired_calls
from llenvs.inference.errors import BackendError, ContextOverflowError
from llenvs.inference.types import Request
from llenvs.text import well_formed
from llenvs.thinking import FORMATS, opened_by
from llenvs.turns import Message, Turn, message_text, render_messages

THINK, END_THINK = FORMATS["think"]
_KEPT_IN_REPLIES = {*CALL_TAGS, *FORMATS["think"], *FORMATS["mistral"], "<|channel>", "<channel|>"}
_BOUNDARY = "\ud800"  # A forced token boundary. Being a lone surrogate, it is in no well-formed text.
_NO_THINKING = {"enable_thinking": False, "thinking": False}


class Chat:
    """A tokenizer with its chat template. Text inside a message never becomes a control token."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        # Some role and tool markers are not flagged as special. Added words and runs of spaces are ordinary text.
        controls = [token.content for token in added.values() if token.special or token.content.startswith(("<", "["))]
        self._control = re.compile(f"(?=(?:{'|'.join(map(re.escape, controls)) or '(?!)'})).")
        self._hidden = {i for i, token in added.items() if token.special and token.content not in _KEPT_IN_REPLIES}
        self._newline = self.encode("\n")
        self.thinks_unasked = False
        """Whether the model opens a thinking block even when its template is told not to."""

    def prompt(self, request: Request, limit: int) -> tuple[Tokens, str]:
        """The prompt's tokens, fewer than `limit`, and the start of the reply that they hold."""
        if not request.messages:
            raise BackendError("The request has no messages. Give at least one.")
        self.refuse_huge(well_formed(render_messages(request.messages)), limit)
        direct = bool(request.choices) or request.params.reasoning_effort == "none"
        switches = (request.params.extra_body or {}).get("chat_template_kwargs", {})
        text = self._render(request, {**switches, **_NO_THINKING} if direct else switches)
        if direct and self.thinks_unasked:
            text += THINK
        opened = opened_by(text)
        if direct and opened:
            text, opened = f"{text.rstrip()}\n\n{opened.closing}\n\n", None
        tokens = self._encode_rendered(text)
        if len(tokens) >= limit:
            raise overflow(f"The prompt has {len(tokens):,} tokens", limit)
        return tokens, text[text.rindex(opened.opening) :] if opened else ""

    def conversation(self, messages: Sequence[Message]) -> Tokens:
        """The tokens of a finished conversation, with no prompt for another turn."""
        return self._encode_rendered(self._render(Request(messages), {}, add_generation_prompt=False))

    def _encode_rendered(self, text: str) -> Tokens:
        first, *rest = text.split(_BOUNDARY)
        return self.encode(first) + tuple(token for piece in rest for token in self.encode_within(piece))

    def encode(self, text: str) -> Tokens:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def encode_within(self, text: str) -> Tokens:
        """Encode text that follows other text, without the space that SentencePiece puts at the start."""
        tokens, skip = self.encode(f"\n{text}"), len(self._newline)
        return tokens[skip:] if tokens[:skip] == self._newline else self.encode(text)

    def decode(self, tokens: Sequence[int]) -> str:
        shown = [token for token in tokens if token not in self._hidden]
        return str(self._tokenizer.decode(shown, clean_up_tokenization_spaces=False))

    def refuse_huge(self, text: str, limit: int) -> None:
        """Raise if `text` is far too long, tokenizing only as much as it takes to see that."""
        size = 8 * limit + 1024
        while size < len(text):
            if len(self.encode(text[:size])) > limit + 256:
                raise overflow(f"The prompt has {len(text):,} characters", limit)
            size *= 2

    def _render(self, request: Request, switches: Mapping[str, Any], add_generation_prompt: bool = True) -> str:
        """The prompt's text, in the first layout of which the chat template leaves nothing out."""

        def apply(turns: list[Message], **tools: Any) -> str:
            options = {**switches, **tools, "tokenize": False, "add_generation_prompt": add_generation_prompt}
            return str(self._tokenizer.apply_chat_template(turns, **options))

        messages = request.messages
        if request.tools or uses_tools(messages):
            paired, functions = with_paired_calls(messages), list(map(function_of, request.tools))
            tools = [{"type": "function", "function": function} for function in functions]
            with suppress(TemplateError, TypeError):
                text = apply(native := self._all_as_text(paired), tools=self._all_as_text(tools) or None)
                names = [each["name"] for each in functions] + [c.name for turn in paired for c in turn.tool_calls]
                # Environments read calls in this one form, so a template that teaches another is not used for tools.
                if all(part in text for part in [CALL_TAGS[0], *self._all_as_text(names)]) and _shows(text, native):
                    return text
            messages = with_tools_as_text(paired, functions)
        turns: list[Message] = [
            {"role": self._as_text(str(turn.get("role", "user"))), "content": self._as_text(message_text(turn))}
            for turn in messages
        ]
        for layout in _layouts(turns):
            try:
                text = apply(layout)
            except TemplateError:
                continue
            if _shows(text, layout):
                return text
        return apply([{"role": "user", "content": render_messages(turns)}])

    def _as_text(self, content: str) -> str:
        """Put a token boundary after the first character of anything that would be read as a control token."""
        return self._control.sub(rf"\g<0>{_BOUNDARY}", well_formed(content))

    def _all_as_text(self, value: Any) -> Any:
        """`value` with `_as_text` applied to every string in it."""
        if isinstance(value, Mapping):
            return {self._all_as_text(key): self._all_as_text(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._all_as_text, value))
        return self._as_text(value) if isinstance(value, str) else value


def _shows(text: str, turns: Sequence[Message]) -> bool:
    """Whether every turn is in `text`. Some templates skip a role that they do not know, and say nothing."""
    return all(Turn(turn).text.strip().partition("\n")[0].rstrip() in text for turn in turns)


def _layouts(turns: list[Message]) -> Iterator[list[Message]]:
    yield turns
    if [turn["role"] for turn in turns[:2]] == ["system", "user"]:
        yield [{"role": "user", "content": f"{turns[0]['content']}\n\n{turns[1]['content']}"}, *turns[2:]]


def overflow(cause: str, limit: int) -> ContextOverflowError:
    message = f"{cause}, and the context holds {limit:,} tokens with the reply. Shorten it or use a longer context."
    return ContextOverflowError(message, limit)
