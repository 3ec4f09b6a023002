#!/usr/bin/env python3
"""Writes a model with random weights and a real model's shape, with no network. Speed does not depend on the values.

Its tokenizer has one token for each word of the data, and made-up words fill the rest of the vocabulary.
"""

import argparse
import json
from collections import Counter

import torch
from harness import read_lines
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

_SEVEN_BILLION = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}
SHAPES = {
    "mistral-7b": {"model_type": "mistral", "vocab_size": 32768, "sliding_window": None, **_SEVEN_BILLION},
    "llama-3-8b": {"model_type": "llama", "vocab_size": 128256, **_SEVEN_BILLION},
    "llama-3-70b": {
        "model_type": "llama",
        "vocab_size": 128256,
        **_SEVEN_BILLION,
        "hidden_size": 8192,
        "intermediate_size": 28672,
        "num_hidden_layers": 80,
        "num_attention_heads": 64,
    },
}
_SPECIAL = ["<pad>", "<start>", "<end>"]
_TEMPLATE = (
    "{% for turn in messages %}<start>{{ turn.role }}: {{ turn.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant: {% endif %}"
)


def word_tokenizer(data, size):
    splitter = pre_tokenizers.Whitespace()
    texts = [text for line in read_lines(data) for text in json.loads(line).values()]
    counts = Counter(word for text in texts for word, _ in splitter.pre_tokenize_str(text))
    words = [*_SPECIAL, "unknown", *(word for word, _ in counts.most_common()), *(f"w{n}" for n in range(size))]
    vocabulary = {word: number for number, word in enumerate(list(dict.fromkeys(words))[:size])}
    backend = Tokenizer(models.WordLevel(vocabulary, "unknown"))
    backend.pre_tokenizer = splitter
    backend.add_special_tokens(_SPECIAL)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=_TEMPLATE, pad_token="<pad>", bos_token="<start>", eos_token="<end>"
    )


def save_shape(shape, data, folder):
    config = AutoConfig.for_model(**shape, pad_token_id=0, bos_token_id=1, eos_token_id=2)
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    word_tokenizer(data, config.vocab_size).save_pretrained(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("data", help="HH-RLHF transcripts, .jsonl or .jsonl.gz")
    parser.add_argument("folder")
    args = parser.parse_args()
    save_shape(SHAPES[args.shape], args.data, args.folder)
    print(json.dumps({"folder": args.folder}))
