"""Chat models and classifiers with random weights, built in a moment and with no download."""

import string

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    BertTokenizer,
    PreTrainedTokenizerFast,
)

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
CHATML = TURNS + "{{ '<|im_start|>assistant\n' }}"


def build_tokenizer(template=CHATML, *, sentencepiece=False):
    """Digits are one token each. "Yes" and "No" are whole tokens, and their other spellings are not."""
    backend = Tokenizer(models.BPE())
    split = pre_tokenizers.Metaspace() if sentencepiece else pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.Digits(individual_digits=True)])
    backend.decoder = decoders.Metaspace() if sentencepiece else decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=["\n", *pre_tokenizers.ByteLevel.alphabet()],
        show_progress=False,
    )
    backend.train_from_iterator(["Yes", "No", "user", "assistant", "the answer is"], trainer)
    backend.add_tokens(["<think>", "</think>"])
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>", chat_template=template)


def save_tiny_model(folder, kind="llama", *, tokenizer=None, edit=None, auto=AutoModelForCausalLM, **settings):
    """Saves the model in `folder`, after `edit(network, tokenizer)`, and returns the folder's name."""
    tokenizer = tokenizer or build_tokenizer()
    shape = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 16,
        "max_position_embeddings": 2048,
        "initializer_range": 0.3,  # Large enough that every token of a prompt moves the logits.
        "bos_token_id": None,
        "pad_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
    }
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        network = auto.from_config(AutoConfig.for_model(kind, **(shape | settings)))
        if edit:
            edit(network, tokenizer)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def with_unembedded_word(word):
    """The settings of a model whose tokenizer has one more token, for `word`, than its embedding table."""
    tokenizer = build_tokenizer()
    tokenizer.add_tokens([word])
    return {"tokenizer": tokenizer, "vocab_size": len(tokenizer) - 1}


def build_pair_tokenizer():
    """A tokenizer like BERT's, with one token for each character."""
    characters = [*string.ascii_lowercase, *string.digits, *string.punctuation]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *(f"##{each}" for each in characters)]
    return BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})


def save_tiny_classifier(folder, kind="bert", *, tokenizer=None, **settings):
    """Saves a sequence classifier with one label. A "llama" has a chat template, and the rest take text pairs."""
    tokenizer = tokenizer or (build_tokenizer() if kind == "llama" else build_pair_tokenizer())
    shape = {"num_labels": 1} if "id2label" not in settings else {}
    shape |= {"pad_token_id": tokenizer.pad_token_id, "max_position_embeddings": 256}
    return save_tiny_model(
        folder, kind, tokenizer=tokenizer, auto=AutoModelForSequenceClassification, **shape | settings
    )
