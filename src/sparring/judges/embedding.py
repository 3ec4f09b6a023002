"""Sentence embeddings from a small encoder, on the CPU."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModel

from sparring.config import Runtime
from sparring.pretrained import Checkpoint, Hardware

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
_BATCH = 16


class Embedder:
    def __init__(self) -> None:
        source = Checkpoint(ENCODER, REVISION)
        self._tokenizer = source.tokenizer
        self._model = source.weights(AutoModel, Hardware.choose(Runtime(device="cpu")))

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """A vector of length 1 for each text."""
        order, parts = sorted(range(len(texts)), key=lambda at: len(texts[at])), []
        for start in range(0, len(texts), _BATCH):
            part = [texts[at] for at in order[start : start + _BATCH]]
            batch = self._tokenizer(part, padding=True, truncation=True, max_length=256, return_tensors="pt")
            parts.append((self._model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1))
        return normalize(torch.cat(parts))[torch.tensor(order).argsort()]
