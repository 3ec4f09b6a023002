"""The key-value cache for decoding. A prompt's keys are stored once for all of its samples.

Shapes: P prompts, K samples of each, L prompt tokens, T new tokens,
G key heads, R query heads per key head, D head size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from sparring.engine.attention import Attention, LayerRules, hiding, soft_cap, to_device
from sparring.engine.tree import Indices

_SHRINK_AT = 0.85


@dataclass
class _Store:
    """One layer's keys, or its values."""

    prompt_PGLD: Tensor
    new_PGKTD: Tensor

    def keep(self, prompts_P: Tensor) -> None:
        self.prompt_PGLD, self.new_PGKTD = (
            part.index_select(0, prompts_P) for part in (self.prompt_PGLD, self.new_PGKTD)
        )


class Cache:
    def __init__(self, paths: Sequence[Indices], samples: int, new_tokens: int, device: torch.device) -> None:
        self._samples, self._new_tokens = samples, new_tokens
        lengths = [len(path) for path in paths]
        longest = max(lengths)
        self._paths_PL = to_device(np.stack([np.pad(path, (0, longest - len(path))) for path in paths]), device)
        self._lengths_P = to_device(np.array(lengths), device)
        self._layers: list[tuple[_Store, _Store]] = []

    def filling(self, attention: Attention) -> Attention:
        """The same attention, keeping the prompts' keys and values as they pass."""

        def attend(q_THD: Tensor, k_TGD: Tensor, v_TGD: Tensor, rules: LayerRules) -> Tensor:
            self._layers.append((self._store(k_TGD), self._store(v_TGD)))
            return attention(q_THD, k_TGD, v_TGD, rules)

        return attend

    def release(self, alive_N: Tensor) -> Tensor:
        """Drops the prompts whose samples have all finished, once that pays. Returns the live samples' new places."""
        prompts_P, prompt_N = (alive_N // self._samples).unique(return_inverse=True)
        if len(prompts_P) > _SHRINK_AT * len(self._lengths_P):
            return alive_N
        self._paths_PL, self._lengths_P = self._paths_PL[prompts_P], self._lengths_P[prompts_P]
        for store in chain(*self._layers):
            store.keep(prompts_P)
        return prompt_N * self._samples + alive_N % self._samples

    def positions(self, step: Tensor, alive_N: Tensor) -> Tensor:
        return self._lengths_P.index_select(0, alive_N // self._samples) + step

    def decoding(self, step: Tensor, alive_N: Tensor, span: int) -> Attention:
        """Attention for one new token of each live sample. It reads the first `span` new tokens of the cache."""
        layers = iter(self._layers)
        masks: dict[int | None, Tensor] = {}

        def attend(q_NHD: Tensor, k_NGD: Tensor, v_NGD: Tensor, rules: LayerRules) -> Tensor:
            keys, values = next(layers)
            for store, states in ((keys, k_NGD), (values, v_NGD)):
                store.new_PGKTD.index_copy_(3, step, self._spread(states, alive_N).transpose(1, 2)[:, :, :, None])
            if rules.window not in masks:
                masks[rules.window] = hiding(self._distances(step, span), rules.window, q_NHD.dtype)
            q_PGKRD = self._spread(q_NHD, alive_N).unflatten(2, (k_NGD.shape[1], -1)).transpose(1, 2)
            out_NHD = _attend(q_PGKRD, keys, values, masks[rules.window], rules).transpose(1, 2).flatten(0, 1)
            return (out_NHD if len(out_NHD) == len(alive_N) else out_NHD.index_select(0, alive_N)).flatten(1, 2)

        return attend

    def _store(self, states_TGD: Tensor) -> _Store:
        prompt_PGLD = states_TGD[self._paths_PL].transpose(1, 2).contiguous()
        prompts, heads, _, size = prompt_PGLD.shape
        return _Store(prompt_PGLD, states_TGD.new_zeros(prompts, heads, self._samples, self._new_tokens, size))

    def _spread(self, states_NHD: Tensor, alive_N: Tensor) -> Tensor:
        """Gives each live sample its place in the grid of prompts by samples."""
        places = len(self._lengths_P) * self._samples
        if len(alive_N) < places:
            states_NHD = states_NHD.new_zeros(places, *states_NHD.shape[1:]).index_copy_(0, alive_N, states_NHD)
        return states_NHD.unflatten(0, (-1, self._samples))

    def _distances(self, step: Tensor, span: int) -> Tensor:
        """How far each cached key lies behind the new token. Negative for padding and for keys not yet written."""
        to_end_PL = self._lengths_P[:, None] - torch.arange(self._paths_PL.shape[1], device=step.device)
        new_PT = (step - torch.arange(span, device=step.device)).expand(len(to_end_PL), -1)
        return torch.cat([torch.where(to_end_PL > 0, to_end_PL + step, -1), new_PT], dim=1)


def _attend(q_PGKRD: Tensor, keys: _Store, values: _Store, mask_PS: Tensor, rules: LayerRules) -> Tensor:
    length, grid = keys.prompt_PGLD.shape[2], q_PGKRD.shape[2:4]
    span = mask_PS.shape[1] - length
    q_PGKRD = q_PGKRD.contiguous() * rules.scale
    on_prompt = (q_PGKRD.flatten(2, 3) @ keys.prompt_PGLD.mT).unflatten(2, grid)
    scores = torch.cat([on_prompt, q_PGKRD @ keys.new_PGKTD[:, :, :, :span].mT], dim=-1)
    weights = (soft_cap(scores, rules.softcap) + mask_PS[:, None, None, None]).softmax(-1)
    from_prompt = (weights[..., :length].flatten(2, 3) @ values.prompt_PGLD).unflatten(2, grid)
    return from_prompt + weights[..., length:] @ values.new_PGKTD[:, :, :, :span]
