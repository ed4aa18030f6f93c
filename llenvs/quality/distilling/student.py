"""A sequence classifier in training. Importing this module loads torch."""

import math
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from llenvs.core.judge.methods.reward_model import encode_inputs
from llenvs.errors import InputError
from llenvs.inference.backends.classifier.inputs import CONFIG_KEY, Inputs
from llenvs.inference.backends.classifier.loading import reserved_positions
from llenvs.inference.backends.local.devices import (
    attention_kernels,
    check_lookups,
    first_line,
    has_bfloat16,
    is_out_of_memory,
    usable_device,
)
from llenvs.inference.backends.local.widening import cpu_has_bfloat16
from llenvs.inference.errors import FatalError
from llenvs.quality.distilling.judgments import Judgment

BATCH_TOKENS, FEWEST_ROWS = 640, 4
SMOOTHING = 0.001
"""Keeps targets off 0 and 1, so that raw scores stay where their sigmoids still differ."""
WARMUP_SHARE = 0.08
_ENCODED_AT_ONCE = 256


class Example(NamedTuple):
    inputs: Inputs
    score: float

    @property
    def length(self) -> int:
        return len(self.inputs["input_ids"])


class Student:
    """A model with one output, the log-odds of the teacher's score.

    Args:
        context: What the model reads before the response, as a template of `RewardModel`'s layouts.
        layers: Keeps only so many of the model's layers, from the first.
    """

    def __init__(self, name: str, context: str, layers: int | None, device: str | None, seed: int) -> None:
        try:
            self._device, self._seed = usable_device(device), seed
        except FatalError as error:
            raise InputError(str(error)) from error
        if self._device.type not in ("cpu", "cuda"):
            raise InputError(f"Cannot train on the device {device!r}. Use cpu or cuda.")
        transformers.set_seed(seed)  # A new head is random.
        self._tokenizer, self._network = _load(name, layers)
        has_pairs = self._tokenizer.sep_token is not None
        self._layout = [context, "{response}"] if has_pairs else [f"{context}\n\nResponse:\n{{response}}"]
        config = self._network.config
        setattr(config, CONFIG_KEY, {"layout": self._layout})
        positions = getattr(config.get_text_config(), "max_position_embeddings", None)
        most = self._tokenizer.model_max_length
        self.max_tokens: int = min(most, positions - reserved_positions(self._network)) if positions else most
        self.width: int = config.get_text_config().hidden_size

    def encode(self, judgments: Sequence[Judgment]) -> list[Example]:
        """The judgments as the saved model will read them. Some may be longer than `max_tokens`."""
        questions, actions = [each.question for each in judgments], [each.action for each in judgments]
        inputs = encode_inputs(
            self._tokenizer, self._layout, questions, actions, [each.reference for each in judgments]
        )
        return [Example(tokens, each.score) for tokens, each in zip(inputs, judgments, strict=True)]

    def take(self, judgments: Iterable[Judgment], tokens: int) -> list[Example]:
        """Examples that fit the model, until they hold `tokens` tokens or the judgments end."""
        taken, source = [], iter(judgments)
        while tokens > 0 and (chunk := [each for _, each in zip(range(_ENCODED_AT_ONCE), source, strict=False)]):
            for example in self.encode(chunk):
                if tokens > 0 and example.length <= self.max_tokens:
                    taken.append(example)
                tokens -= example.length if example.length <= self.max_tokens else 1
        return taken

    def unknown_share(self, examples: Sequence[Example]) -> float:
        """The share of the examples' tokens that the tokenizer does not know."""
        unknown = sum(each.inputs["input_ids"].count(self._tokenizer.unk_token_id) for each in examples)
        return unknown / sum(each.length for each in examples)

    @torch.no_grad()
    def separate_numbers(self) -> None:
        """Add noise to number tokens' embeddings. Pretraining leaves 81 so near 82 that one passes for the other."""
        table = self._network.get_input_embeddings().weight
        vocabulary = self._tokenizer.get_vocab().items()
        numbers = sorted(index for token, index in vocabulary if re.fullmatch(r"[#▁Ġ]*[0-9]+", token))
        if len(numbers) > 1:
            table[numbers] += table[numbers].std() * torch.randn_like(table[numbers])

    def train(self, examples: Sequence[Example], learning_rate: float, on_tokens: Callable[[int], None]) -> None:
        """One pass over the examples, in batches of like length."""
        batches = _batches(random.Random(self._seed).sample(examples, len(examples)))
        order = torch.randperm(len(batches), generator=torch.Generator().manual_seed(self._seed))
        in_bfloat16 = has_bfloat16(self._device) if self._device.type == "cuda" else cpu_has_bfloat16()
        # Not transformers' Trainer, which takes every GPU and divides the number of steps by their count.
        with self._on_device():
            weights = [each for each in self._network.train().parameters() if each.requires_grad]
            optimizer = torch.optim.AdamW(weights, learning_rate, (0.9, 0.98), weight_decay=0, fused=True)
            warmup = math.ceil(WARMUP_SHARE * len(batches))
            schedule = transformers.get_linear_schedule_with_warmup(optimizer, warmup, len(batches))
            for batch in (batches[index] for index in order):
                with torch.autocast(self._device.type, torch.bfloat16, enabled=in_bfloat16):
                    raw_scores = self._raw_scores(batch)
                _loss(raw_scores, batch).backward()
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
                on_tokens(sum(each.length for each in batch))
            self._network.eval()

    @torch.no_grad()
    def mistakes(self, examples: Sequence[Example], margin: float) -> list[Example]:
        """The examples whose score the model misses by more than `margin`."""
        missed = []
        for batch in _batches(examples):
            with self._on_device():
                scores = self._raw_scores(batch).sigmoid().tolist()
            missed += [each for each, score in zip(batch, scores, strict=True) if abs(score - each.score) > margin]
        return missed

    def save(self, folder: Path) -> None:
        self._network.save_pretrained(folder)
        self._tokenizer.chat_template = None  # It was not trained on chats, so no server may write its input as one.
        self._tokenizer.save_pretrained(folder)

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        try:
            self._network.to(self._device)
            with attention_kernels(self._device):
                yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            fix = "Use a smaller --student, fewer --layers or another --device."
            raise InputError(f"{self._device} has too little memory to train the student. {fix}") from error

    def _raw_scores(self, rows: Sequence[Example]) -> torch.Tensor:
        padded = self._tokenizer.pad([each.inputs for each in rows], return_tensors="pt", padding_side="right")
        scores: torch.Tensor = self._network(**padded.to(self._device)).logits[:, 0].float()
        return scores


def _load(name: str, layers: int | None) -> tuple[Any, Any]:
    """The tokenizer, and the network with one output, no dropout and frozen token embeddings."""
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        config: Any = AutoConfig.from_pretrained(name, trust_remote_code=False, id2label={0: "score"})
        config.label2id, config.problem_type = {"score": 0}, None
        # Made-up examples never repeat, so dropout would only slow the training down.
        config.update({key: 0.0 for key, rate in config.to_dict().items() if _is_dropout(key, rate)})
        if layers is not None and layers < config.num_hidden_layers:
            config.num_hidden_layers = layers
            if kinds := getattr(config, "layer_types", None):
                config.layer_types = kinds[:layers]
        config.get_text_config().use_cache = False
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        config.get_text_config().pad_token_id = tokenizer.pad_token_id
        network = AutoModelForSequenceClassification.from_pretrained(
            name, config=config, dtype=torch.float32, ignore_mismatched_sizes=True, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise InputError(f"Cannot load the student {name!r}: {cause}. Give a Hugging Face name or a folder.") from error
    # Training would move only the tokens that it meets, away from those that it does not.
    network.get_input_embeddings().requires_grad_(False)
    check_lookups(network)
    return tokenizer, network


def _is_dropout(key: str, value: Any) -> bool:
    return isinstance(value, float) and ("dropout" in key or key.endswith("pdrop"))


def _loss(raw_scores: torch.Tensor, rows: Sequence[Example]) -> torch.Tensor:
    targets = raw_scores.new_tensor([each.score for each in rows]).clamp(SMOOTHING, 1 - SMOOTHING)
    return torch.nn.functional.binary_cross_entropy_with_logits(raw_scores, targets)


def _batches(examples: Sequence[Example]) -> list[list[Example]]:
    """Batches of examples of like length, each of about `BATCH_TOKENS` tokens."""
    batches: list[list[Example]] = [[]]
    for each in sorted(examples, key=lambda each: each.length):
        if len(batches[-1]) >= FEWEST_ROWS and len(batches[-1]) * each.length >= BATCH_TOKENS:
            batches.append([])
        batches[-1].append(each)
    return batches if examples else []
