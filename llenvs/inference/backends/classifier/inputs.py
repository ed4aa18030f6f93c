"""Turning a question, a response and a reference into a classifier's tokens."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from llenvs.errors import InputError
from llenvs.inference.backends.local.tools import with_tools_as_text
from llenvs.inference.conversation import with_paired_calls
from llenvs.inference.errors import BackendError, ContextOverflowError
from llenvs.text import well_formed
from llenvs.turns import CONTROL_TOKEN, Message, message_text, render_messages

Layout: TypeAlias = Literal["chat"] | Sequence[str]
"""`"chat"` for the tokenizer's chat template, or the templates of one text or of a text pair.

A template may name `{question}`, `{response}` and `{reference}`. A task without a reference cannot be scored, unless
the template says `{reference?}`, which is then left empty.
"""
Inputs: TypeAlias = dict[str, list[int]]
"""`input_ids`, and `token_type_ids` where the tokenizer gives them."""

CONFIG_KEY = "llenvs"
"""The key in a model's config.json that records the layout, as in `{"layout": ["{reference}", "{response}"]}`."""
REFERENCE_ROLE = "reference"
DEFAULT_PAIR = ("{question}", "{response}")

_PLACEHOLDER = re.compile(r"\{(question|response|reference\??)\}")


def layout_of(config: Any, tokenizer: Any) -> Layout:
    """The layout that a model's config records, or else its chat template, or else the pair question and response."""
    recorded = getattr(config, CONFIG_KEY, None)
    if isinstance(recorded, Mapping) and "layout" in recorded:
        layout: Layout = recorded["layout"]
        return layout
    return "chat" if tokenizer.chat_template else DEFAULT_PAIR


def plain_chat(messages: Sequence[Message]) -> list[Message]:
    """A request's turns for a server to put in its own chat template, with a space in each typed control token."""
    turns = with_paired_calls([turn for turn in messages if turn.get("role") != REFERENCE_ROLE])
    return [
        {**turn, "content": CONTROL_TOKEN.sub(lambda token: f"{token[0][0]} {token[0][1:]}", turn["content"])}
        for turn in with_tools_as_text(turns, ())
    ]


class InputEncoder:
    """Writes messages in one layout. Nothing is truncated, and a special token that is typed in a text stays text."""

    def __init__(self, tokenizer: Any, layout: Layout) -> None:
        from llenvs.inference.backends.local.chat import Chat  # It imports jinja2, which comes with transformers.

        _check_layout(layout, tokenizer)
        self._tokenizer, self._layout, self._chat = tokenizer, layout, Chat(tokenizer)
        added = tokenizer.added_tokens_decoder.items()
        self._special = {i: token.content for i, token in added if token.special and i != tokenizer.unk_token_id}

    def encode(self, messages: Sequence[Message], limit: int | None = None) -> Inputs:
        """The tokens of a classifier's request. More than `limit` of them raise `ContextOverflowError`."""
        reference = message_text(messages[0]) if messages[0].get("role") == REFERENCE_ROLE else None
        turns = messages if reference is None else messages[1:]
        texts = [render_messages(turns)] if self._layout == "chat" else self._texts(turns, reference)
        if limit is not None:
            for text in texts:
                self._chat.refuse_huge(well_formed(text), limit)
        inputs = {"input_ids": list(self._chat.conversation(turns))} if self._layout == "chat" else self._plain(texts)
        if limit is not None and (count := len(inputs["input_ids"])) > limit:
            raise ContextOverflowError(f"The input has {count:,} tokens, and the reward model reads {limit:,}.", limit)
        return inputs

    def _texts(self, turns: Sequence[Message], reference: str | None) -> list[str]:
        if reference is None and any("{reference}" in template for template in self._layout):
            raise BackendError("The reward model needs a reference answer, and this task has none.")
        values = {"question": render_messages(turns[:-1]), "response": message_text(turns[-1])}
        return [
            well_formed(_PLACEHOLDER.sub(lambda found: values.get(found[1], reference or ""), template))
            for template in self._layout
        ]

    def _plain(self, texts: Sequence[str]) -> Inputs:
        # As a batch, since a tokenizer takes an empty second text that is given alone for no second text.
        encoded = self._tokenizer(
            *([text] for text in texts),
            truncation=False,
            padding=False,
            split_special_tokens=True,
            return_special_tokens_mask=True,
            verbose=False,
        )
        # A SentencePiece vocabulary has the special tokens as pieces too, so they can still come out of a text.
        pieces = [
            self._spelled(token) if token in self._special and not added else [token]
            for token, added in zip(encoded["input_ids"][0], encoded["special_tokens_mask"][0], strict=True)
        ]
        inputs = {"input_ids": [token for piece in pieces for token in piece]}
        if "token_type_ids" in encoded:
            kinds = zip(encoded["token_type_ids"][0], pieces, strict=True)
            inputs["token_type_ids"] = [kind for kind, piece in kinds for _ in piece]
        return inputs

    def _spelled(self, token: int) -> list[int]:
        """Ordinary tokens for the characters of a special one."""
        spelling = [each for character in self._special[token] for each in self._chat.encode(character)]
        return [each for each in spelling if each not in self._special]


def _check_layout(layout: Any, tokenizer: Any) -> None:
    if layout == "chat":
        if not tokenizer.chat_template:
            raise InputError("The layout is 'chat', but the tokenizer has no chat template. Give a text pair.")
    elif not (
        isinstance(layout, list | tuple)
        and len(layout) <= 2
        and all(isinstance(template, str) for template in layout)
        and any("{response}" in template for template in layout)
    ):
        raise InputError(f"A layout is 'chat', or a list of one or two texts with {{response}}, not {layout!r:.80}.")
