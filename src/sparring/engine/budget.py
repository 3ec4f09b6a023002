"""How much work goes into one batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import torch

from sparring.engine.path import Request

# Relative to a token in a scoring pass, one that keeps its activations costs more and a cached one less.
_TRAINING_COST = 14
_CACHED_PER_TOKEN = {"cpu": 5, "cuda": 2}
_TOKENS_PER_SAMPLE = 32
_SIZE_OF_8B = 4096 * 32


@dataclass(frozen=True)
class Budget:
    tokens: int
    """In a scoring pass."""
    device: torch.device

    @classmethod
    def default(cls, device: torch.device, shape: Any, tokens: int | None) -> "Budget":
        """On a GPU, a model that is larger than 8B gets fewer tokens, so that its activations take no more room."""
        text = shape.get_text_config()
        size = max(_SIZE_OF_8B, getattr(text, "hidden_size", 0) * getattr(text, "num_hidden_layers", 0))
        return cls(tokens or (28672 * _SIZE_OF_8B // size if device.type == "cuda" else 4096), device)

    @property
    def training(self) -> int:
        return self.tokens // _TRAINING_COST

    def sampling_batches(self, requests: Sequence[Request], new_tokens: int) -> Iterator[list[tuple[int, Request]]]:
        """Batches whose cache fits, of parts of requests with equally many seeds, each with its request's index."""
        cache_tokens, most_samples = (
            self.tokens * _CACHED_PER_TOKEN[self.device.type],
            self.tokens // _TOKENS_PER_SAMPLE,
        )
        batch: list[tuple[int, Request]] = []
        for index in sorted(range(len(requests)), key=lambda index: len(requests[index].prompt)):
            prompt, seeds = requests[index]
            most = max(1, min(most_samples, (cache_tokens - len(prompt)) // new_tokens))
            size = ceil(len(seeds) / ceil(len(seeds) / most))
            for start in range(0, len(seeds), size):
                part = Request(prompt, seeds[start : start + size])
                count = len(part.seeds)
                fitting = min(cache_tokens // (len(prompt) + count * new_tokens), most_samples // count)
                if batch and (len(batch) >= fitting or count != len(batch[0][1].seeds)):
                    yield batch
                    batch = []
                batch.append((index, part))
        if batch:
            yield batch
