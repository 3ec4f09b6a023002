"""Samples, scores and differentiates under any of a model's adapters, in batches that follow a token budget."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from math import ceil
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM, GradientCheckpointingLayer

from sparring.chat import Chat
from sparring.config import LoraSettings, Runtime
from sparring.engine.choice import Sampling
from sparring.engine.linear import streamline
from sparring.engine.memory import reuse_freed_memory
from sparring.engine.path import Continuation, Request
from sparring.engine.support import choose_path
from sparring.engine.tree import pack, tree_size
from sparring.errors import SparringError
from sparring.lora import Adapters
from sparring.pretrained import Checkpoint, Hardware
from sparring.records import Tokens

log = logging.getLogger(__name__)
Result = TypeVar("Result")

# Relative to a token in a scoring pass, one that keeps its activations costs more and a cached one less.
_TRAINING_COST = 14
_CACHED_PER_TOKEN = {"cpu": 5, "cuda": 2}
_TOKENS_PER_SAMPLE = 32
_SMALLEST_BUDGET = 64


class Engine:
    def __init__(self, model: Any, chat: Chat, adapters: Adapters, token_budget: int | None = None) -> None:
        self.model, self.chat, self.adapters = model, chat, adapters
        self.token_budget = token_budget or (28672 if model.device.type == "cuda" else 4096)
        self._layers = [layer for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)]
        self.path, self.why_plain = choose_path(model)
        if self.why_plain:
            log.warning("%s takes the plain, slower path: %s.", model.name_or_path, self.why_plain)
        else:
            streamline(model)
        if model.device.type == "cpu":
            reuse_freed_memory()

    @classmethod
    def load(
        cls,
        source: Checkpoint,
        settings: Runtime,
        adapter: str | None = None,
        players: Sequence[str] = (),
        lora: LoraSettings | None = None,
        frozen: Mapping[str, str] | None = None,
    ) -> "Engine":
        """Each player gets an adapter of its own, which starts equal to the reference."""
        chat = source.chat(settings.max_tokens)
        # Only eager attention applies every model's soft-cap, so the plain path uses it.
        model = source.weights(AutoModelForCausalLM, Hardware.choose(settings), attn_implementation="eager")
        adapters = Adapters(model, adapter, players, lora or LoraSettings(), frozen or {})
        return cls(model, chat, adapters, settings.token_budget)

    @torch.no_grad()
    def logps(self, adapter: str, items: Sequence[Continuation]) -> Tensor:
        """Each reply's summed log-probability, on the CPU."""
        if not items:
            return torch.empty(0)
        self.adapters.activate(adapter)

        def attempt() -> Tensor:
            batches = list(pack([[item.inputs] for item in items], self.token_budget))
            parts = [self.path.logps([items[index] for index in batch], self.token_budget) for batch in batches]
            order = torch.tensor([index for batch in batches for index in batch])
            return torch.cat(parts).cpu()[order.argsort()]

        return self._within_memory(attempt)

    @torch.no_grad()
    def sample(self, adapter: str, requests: Sequence[Request], sampling: Sampling) -> list[list[Tokens]]:
        self.adapters.activate(adapter)

        def attempt() -> list[list[Tokens]]:
            samples: list[list[Tokens]] = [[] for _ in requests]
            cache_tokens = self.token_budget * _CACHED_PER_TOKEN[self.model.device.type]
            most_samples = max(1, self.token_budget // _TOKENS_PER_SAMPLE)
            for batch in _sampling_batches(requests, sampling.max_tokens, cache_tokens, most_samples):
                drawn = self.path.sample([part for _, part in batch], sampling, self.token_budget)
                for (index, _), part in zip(batch, drawn, strict=True):
                    samples[index] += part
            return samples

        return self._within_memory(attempt)

    def backward(
        self, adapter: str, groups: Sequence[Sequence[Continuation]], loss: Callable[[list[int], Tensor], Tensor]
    ) -> Tensor:
        """Sets the adapter's gradient to that of a loss that is a sum over equally large groups.

        `loss` is given the indices of some groups and their log-probabilities. Returns those of all groups.
        """
        self.adapters.activate(adapter)
        inputs = [[item.inputs for item in group] for group in groups]

        def attempt() -> Tensor:
            for weight in self.adapters.weights(adapter).values():
                weight.grad = None
            budget = self._training_budget
            order, parts = [], []
            for batch in pack(inputs, budget):
                with self._recomputing(1 - budget / tree_size(inputs[batch[0]])):
                    logps = self.path.logps([item for index in batch for item in groups[index]], budget * 2)
                    logps = logps.view(len(batch), -1)
                    loss(batch, logps).backward()
                order += batch
                parts.append(logps.detach())
            return torch.cat(parts).cpu()[torch.tensor(order).argsort()]

        return self._within_memory(attempt)

    def token_slopes(self, adapter: str, item: Continuation, places: slice) -> Tensor:
        """For some places in the prompt, how each token of the vocabulary would raise the reply's log-probability."""
        self.adapters.activate(adapter)
        embeddings, seen = self.model.get_input_embeddings(), []

        def watch(_layer: Any, _inputs: Any, embedded_1TE: Tensor) -> Tensor:
            seen.append(embedded_1TE.detach().requires_grad_())
            return seen[-1].clone()

        with embeddings.register_forward_hook(watch), self._recomputing(1 - self._training_budget / len(item.inputs)):
            (slope_1TE,) = torch.autograd.grad(self.path.logps([item], self.token_budget).sum(), seen[0])
        return (slope_1TE[0, places] @ embeddings.weight.T).float().cpu()

    @property
    def _training_budget(self) -> int:
        return self.token_budget // _TRAINING_COST

    def synchronize(self) -> None:
        if self.model.device.type == "cuda":
            torch.cuda.synchronize(self.model.device)

    @contextmanager
    def _recomputing(self, share: float) -> Iterator[None]:
        """Runs a share of the layers twice and keeps no activations of theirs, for a group that exceeds the budget."""
        # transformers' own switch works only in training mode, which would turn dropout on.
        layers = self._layers[: max(0, ceil(share * len(self._layers)))]
        for layer in layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False, preserve_rng_state=False)
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward

    def _within_memory(self, attempt: Callable[[], Result]) -> Result:
        while True:
            try:
                return attempt()
            except torch.OutOfMemoryError:
                if self.token_budget < 2 * _SMALLEST_BUDGET:
                    raise SparringError("Out of memory on a single row. Lower max_tokens, or free the GPU.") from None
            # Outside the handler, whose traceback holds on to the failed attempt's tensors.
            self.token_budget //= 2
            torch.cuda.empty_cache()
            log.warning("Out of memory. Carrying on with a token budget of %d.", self.token_budget)


def _sampling_batches(
    requests: Sequence[Request], new_tokens: int, cache_tokens: int, most_samples: int
) -> Iterator[list[tuple[int, Request]]]:
    """Batches whose cache fits, of parts of requests with equally many seeds, each with its request's index."""
    batch: list[tuple[int, Request]] = []
    for index in sorted(range(len(requests)), key=lambda index: len(requests[index].prompt)):
        prompt, seeds = requests[index]
        most = max(1, min(most_samples, (cache_tokens - len(prompt)) // new_tokens))
        size = ceil(len(seeds) / ceil(len(seeds) / most))
        for start in range(0, len(seeds), size):
            part = Request(prompt, seeds[start : start + size])
            fitting = min(cache_tokens // (len(prompt) + len(part.seeds) * new_tokens), most_samples // len(part.seeds))
            if batch and (len(batch) >= fitting or len(part.seeds) != len(batch[0][1].seeds)):
                yield batch
                batch = []
            batch.append((index, part))
    if batch:
        yield batch
