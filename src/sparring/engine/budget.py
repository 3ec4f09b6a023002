"""How much work goes into one batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil

import torch

from sparring.engine.path import Request

# Relative to a token in a scoring pass, one that keeps its activations costs more and a cached one less.
_TRAINING_COST = 14
_CACHED_PER_TOKEN = {"cpu": 5, "cuda": 2}
_TOKENS_PER_SAMPLE = 32


@dataclass(frozen=True)
class Budget:
    tokens: int
    """In a scoring pass."""
    device: torch.device

    @classmethod
    def default(cls, device: torch.device, tokens: int | None = None) -> "Budget":
        return cls(tokens or (28672 if device.type == "cuda" else 4096), device)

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
