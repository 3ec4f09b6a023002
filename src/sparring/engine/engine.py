"""Samples, scores and differentiates under any of a model's adapters, in batches that follow a token budget."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from math import ceil
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM, GradientCheckpointingLayer

from sparring import ranks
from sparring.chat import Chat
from sparring.config import LoraSettings, Runtime
from sparring.engine.budget import Budget
from sparring.engine.choice import Sampling
from sparring.engine.linear import streamline
from sparring.engine.memory import reuse_freed_memory
from sparring.engine.path import Continuation, ForwardPath, Request
from sparring.engine.sharding import in_step, shard, sum_gradients
from sparring.engine.support import choose_path
from sparring.engine.tree import pack, tree_size
from sparring.errors import SparringError
from sparring.lora import Adapters
from sparring.pretrained import Checkpoint, Hardware, in_4_bits
from sparring.records import Tokens

log = logging.getLogger(__name__)

_SMALLEST_BUDGET = 64


class Engine:
    def __init__(self, model: Any, chat: Chat, adapters: Adapters, settings: Runtime) -> None:
        self.model, self.chat, self.adapters = model, chat, adapters
        self.token_budget = Budget.default(model.device, model.config, settings.token_budget).tokens
        self._sharded, self._always_recomputes = _shards(settings), settings.activation_checkpointing
        self._layers = [layer for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)]
        self.path, self.why_plain = choose_path(model)
        self._remembering: dict[str, ForwardPath] = {}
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
        full: str | None = None,
    ) -> "Engine":
        """Each player starts equal to the reference, with an adapter of its own or, if it is `full`, a whole copy."""
        chat, hardware = source.chat(settings.max_tokens), Hardware.choose(settings)
        load = partial(in_4_bits, source) if settings.load_in_4bit else partial(source.weights, AutoModelForCausalLM)
        first = replace(hardware, device=torch.device("cpu")) if _shards(settings) else hardware
        # Only eager attention applies every model's soft-cap, so the plain path uses it.
        model = load(first, attn_implementation="eager")
        adapters = Adapters(model, adapter, players, lora or LoraSettings(), frozen or {}, full)
        if _shards(settings):
            shard(model, hardware.device)
        return cls(model, chat, adapters, settings)

    @contextmanager
    def remembering(self, adapter: str, prompts: Sequence[Tokens]) -> Iterator[None]:
        """For an adapter that does not learn meanwhile: computes once as many of the prompts as fill one batch."""

        @torch.no_grad()
        def attempt() -> ForwardPath:
            batch = next(pack([[prompt] for prompt in prompts], self.token_budget))
            return self.path.remembering([prompts[index] for index in batch])

        self.adapters.activate(adapter)
        self._remembering[adapter] = self._guarded(attempt)
        try:
            yield
        finally:
            del self._remembering[adapter]

    @torch.no_grad()
    def logps(self, adapter: str, items: Sequence[Continuation]) -> Tensor:
        """Each reply's summed log-probability, on the CPU."""
        if not items:
            return torch.empty(0)
        self.adapters.activate(adapter)

        def attempt(mine: Sequence[int]) -> dict[int, float]:
            batches = [
                [mine[at] for at in batch] for batch in pack([[items[i].inputs] for i in mine], self.token_budget)
            ]
            path = self._remembering.get(adapter, self.path)
            parts = [path.logps([items[index] for index in batch], self.token_budget) for batch in batches]
            return _by_index(batches, parts)

        # In sorted order, items that share a prefix go to one process.
        return torch.tensor(self._spread(attempt, sorted(range(len(items)), key=items.__getitem__)))

    @torch.no_grad()
    def sample(self, adapter: str, requests: Sequence[Request], sampling: Sampling) -> list[list[Tokens]]:
        self.adapters.activate(adapter)

        def attempt(mine: Sequence[int]) -> dict[int, list[Tokens]]:
            samples: dict[int, list[Tokens]] = {index: [] for index in mine}
            for batch in self._budget.sampling_batches([requests[index] for index in mine], sampling.max_tokens):
                drawn = self.path.sample([part for _, part in batch], sampling, self.token_budget)
                for (at, _), part in zip(batch, drawn, strict=True):
                    samples[mine[at]] += part
            return samples

        return self._spread(attempt, range(len(requests)))

    def backward(
        self, adapter: str, groups: Sequence[Sequence[Continuation]], loss: Callable[[list[int], Tensor], Tensor]
    ) -> Tensor:
        """Sets the adapter's gradient to that of a loss that is a sum over equally large groups.

        `loss` is given the indices of some groups and their log-probabilities. Returns those of all groups.
        """
        self.adapters.activate(adapter)
        inputs, weights = [[item.inputs for item in group] for group in groups], self.adapters.weights(adapter).values()

        def attempt(mine: Sequence[int]) -> dict[int, list[float]]:
            for weight in weights:
                weight.grad = None
            budget, parts = self._budget.training, []
            batches = [[mine[at] for at in batch] for batch in pack([inputs[index] for index in mine], budget)]
            for batch in batches:
                with self._recomputing(1 - budget / tree_size(inputs[batch[0]])):
                    logps = self.path.logps([item for index in batch for item in groups[index]], budget * 2)
                    logps = logps.view(len(batch), -1)
                    loss(batch, logps).backward()
                parts.append(logps.detach())
            return _by_index(batches, parts)

        found = self._spread(attempt, range(len(groups)))
        if ranks.size() > 1:
            sum_gradients(weights)
        return torch.tensor(found)

    def token_slopes(self, adapter: str, item: Continuation, places: slice) -> Tensor:
        """For some places in the prompt, how each token of the vocabulary would raise the reply's log-probability."""
        self.adapters.activate(adapter)
        embeddings, seen = self.model.get_input_embeddings(), []

        def watch(_layer: Any, _inputs: Any, embedded_1TE: Tensor) -> Tensor:
            seen.append(embedded_1TE.detach().requires_grad_())
            return seen[-1].clone()

        path, room = self._remembering.get(adapter, self.path), self._budget.training
        skipped = path.remembered(item)
        if skipped > places.start or self._always_recomputes or len(item.inputs) - skipped > room:
            path, skipped = self.path, 0
        with embeddings.register_forward_hook(watch), self._recomputing(1 - room / (len(item.inputs) - skipped)):
            (slope_1TE,) = torch.autograd.grad(path.logps([item], self.token_budget).sum(), seen[0])
        slope_SE = slope_1TE[0, places.start - skipped : places.stop - skipped]
        # Every process has made this pass. Taking the first's result keeps their choices alike.
        return ranks.once(lambda: (slope_SE @ embeddings.weight.T).float().cpu())()

    @property
    def _budget(self) -> Budget:
        return Budget(self.token_budget, self.model.device)

    def synchronize(self) -> None:
        if self.model.device.type == "cuda":
            torch.cuda.synchronize(self.model.device)

    @contextmanager
    def _recomputing(self, share: float) -> Iterator[None]:
        """Runs a share of the layers twice and keeps no activations of theirs, for a group that exceeds the budget."""
        # transformers' own switch works only in training mode, which would turn dropout on.
        layers = self._layers if self._always_recomputes else self._layers[: max(0, ceil(share * len(self._layers)))]
        for layer in layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False, preserve_rng_state=False)
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward

    def _spread[Result](
        self, attempt: Callable[[Sequence[int]], dict[int, Result]], order: Sequence[int]
    ) -> list[Result]:
        """Each process attempts its part of the indices. Returns all results, by index."""
        own = partial(attempt, ranks.own_part(order))
        parts = ranks.each(partial(self._guarded, own))
        results = {index: result for part in parts for index, result in part.items()}
        return [results[index] for index in range(len(order))]

    def _guarded[Result](self, attempt: Callable[[], Result]) -> Result:
        return self._in_step(attempt) if self._sharded else self._within_memory(attempt)

    def _in_step[Result](self, attempt: Callable[[], Result]) -> Result:
        def idle_pass() -> None:
            if (logp_1 := self.path.logps([Continuation((0, 0), (0,))], self.token_budget)).requires_grad:
                (0 * logp_1.sum()).backward()

        with in_step(self.model.get_decoder(), idle_pass):
            return attempt()

    def _within_memory[Result](self, attempt: Callable[[], Result]) -> Result:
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


def _shards(settings: Runtime) -> bool:
    return settings.shard and ranks.size() > 1


def _by_index(batches: Sequence[Sequence[int]], parts: list[Tensor]) -> dict[int, Any]:
    """Reads from the device once, when all the batches have been queued."""
    return dict(zip(chain(*batches), torch.cat(parts).tolist(), strict=True)) if parts else {}
