"""The loop that draws one token after another for a batch of prompts that have been prefilled."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sparring.engine.attention import hidden_states, rotates_by_length
from sparring.engine.cache import Cache
from sparring.engine.choice import Chooser, Sampling
from sparring.engine.head import Head

_GPU_STEPS_BETWEEN_CHECKS = 16


class Decoder:
    """On a CPU, finished samples leave the batch. On a GPU, shapes stay fixed so that a step replays as a graph."""

    def __init__(self, body: Any, head: Head) -> None:
        self._body, self._head = body, head
        # Routing tokens to experts, and rotations that depend on the length, read values back from the GPU.
        routes = any("experts" in name for name, _ in body.named_modules())
        # Sharded and quantized weights are not plain parameters, and do more in a pass than a graph replays.
        plain = all(type(weight) is torch.nn.Parameter for weight in body.parameters())
        self._capturable = plain and not (routes or rotates_by_length(body))

    def __call__(self, cache: Cache, logits_NV: Tensor, choose: Chooser, sampling: Sampling) -> Tensor:
        """The new tokens of each sample. What follows a sample's end token means nothing."""
        device, fixed = logits_NV.device, logits_NV.is_cuda
        tokens_TN = torch.zeros(sampling.max_tokens, len(logits_NV), dtype=torch.long, device=device)
        alive_N = places_N = torch.arange(len(logits_NV), device=device)
        at = torch.zeros(1, dtype=torch.long, device=device)

        def next_logits() -> Tensor:
            attention = cache.decoding(at, places_N, sampling.max_tokens if fixed else int(at) + 1)
            last_N = tokens_TN.index_select(0, at)[0].index_select(0, alive_N)
            return self._head.logits(hidden_states(self._body, last_N, cache.positions(at, places_N), attention))

        advance: Callable[[], Tensor] = next_logits
        for step in range(sampling.max_tokens):
            chosen_N = choose(logits_NV, step, alive_N)
            tokens_TN[step].index_copy_(0, alive_N, chosen_N)
            if not fixed:
                going_N = ~torch.isin(chosen_N, choose.end_ids)
                alive_N, places_N = alive_N[going_N], cache.release(places_N[going_N])
            elif (step + 1) % _GPU_STEPS_BETWEEN_CHECKS == 0 and _all_ended(tokens_TN[: step + 1], choose.end_ids):
                break
            if step + 1 == sampling.max_tokens or not len(alive_N):
                break
            at.fill_(step)
            if fixed and self._capturable and step == 1:  # Step 0 has warmed the kernels up.
                advance = _captured(next_logits, device)
            logits_NV = advance()
        return tokens_TN.T


def _all_ended(tokens_TN: Tensor, end_ids: Tensor) -> bool:
    return bool(torch.isin(tokens_TN, end_ids).any(0).all())


def _captured(work: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.graph(graph):
        result = work()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay
