"""Runs a transformers model with attention of our own, through its AttentionInterface.

The model's layers run unchanged on one flat row of tokens. Only attention knows which tokens belong together.
Letters after a tensor's name give its shape: T tokens, S keys, H heads, G key heads, D head size.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from sparring.engine.tree import Tree

IMPLEMENTATION = "sparring"


@dataclass(frozen=True)
class LayerRules:
    scale: float
    window: int | None
    softcap: float | None


class Attention(Protocol):
    def __call__(self, q_THD: Tensor, k_TGD: Tensor, v_TGD: Tensor, rules: LayerRules, /) -> Tensor: ...


@dataclass(frozen=True)
class _Mask:
    """Travels to each layer in place of a mask, and so also to a layer that is recomputed in the backward pass."""

    attention: Attention
    window: int | None


_current: ContextVar[Attention] = ContextVar("attention")


def hidden_states(body: Any, tokens_T: Tensor, positions_T: Tensor, attention: Attention) -> Tensor:
    reset = _current.set(attention)
    try:
        # A padding mask stops transformers from searching the positions for packed rows, which waits for the GPU.
        unpadded = torch.ones_like(tokens_T, dtype=torch.bool)[None]
        output = body(
            input_ids=tokens_T[None], position_ids=positions_T[None], attention_mask=unpadded, use_cache=False
        )
    finally:
        _current.reset(reset)
    return output.last_hidden_state[0]


def rotates_by_length(body: Any) -> bool:
    """Whether a token's key depends on how long the sequences beside it are."""
    rope = str(getattr(body.config, "rope_parameters", ""))
    return "dynamic" in rope or "longrope" in rope


def _make_mask(local_size: int | None = None, use_vmap: bool = False, **_: Any) -> _Mask:
    if use_vmap:
        raise NotImplementedError("its attention has a mask of its own")
    return _Mask(_current.get(), local_size)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: _Mask, **options: Any
) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in ("s_aux", "position_bias", "alibi")):
        raise NotImplementedError("its attention has sinks or a position bias")
    rules = LayerRules(options.get("scaling") or query.shape[-1] ** -0.5, attention_mask.window, options.get("softcap"))
    q_THD, k_TGD, v_TGD = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
    return attention_mask.attention(q_THD, k_TGD, v_TGD, rules)[None], None


AttentionInterface.register(IMPLEMENTATION, _attend)
AttentionMaskInterface.register(IMPLEMENTATION, _make_mask)


def soft_cap(scores: Tensor, cap: float | None) -> Tensor:
    return (scores / cap).tanh() * cap if cap else scores


def hiding(distance: Tensor, window: int | None, dtype: torch.dtype) -> Tensor:
    """An additive mask, given how far each key lies behind its query."""
    hidden = distance < 0 if window is None else (distance < 0) | (distance >= window)
    return torch.zeros_like(distance, dtype=dtype).masked_fill_(hidden, -torch.inf)


def to_device(values: Any, device: torch.device) -> Tensor:
    """Copies without waiting for the work that the device has queued."""
    tensor = torch.as_tensor(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class TreeAttention:
    """Each branch attends to its own path and nothing else, so the cost is that of what a token can see."""

    def __init__(self, tree: Tree, device: torch.device) -> None:
        self._sizes = [branch.size for branch in tree.branches]
        self._lengths = [len(branch.path) for branch in tree.branches]
        self._paths = to_device(np.concatenate([branch.path for branch in tree.branches]), device)
        self._masks: dict[int | None, Tensor] = {}

    def __call__(self, q_THD: Tensor, k_TGD: Tensor, v_TGD: Tensor, rules: LayerRules) -> Tensor:
        if _has_flash_kernel(q_THD, v_TGD) and not rules.softcap:
            return self._all_branches(q_THD, k_TGD, v_TGD, rules)
        branches = zip(q_THD.split(self._sizes), self._paths.split(self._lengths), strict=True)
        return torch.cat(
            [self._branch(q, k_TGD.index_select(0, path), v_TGD.index_select(0, path), rules) for q, path in branches]
        )

    def _branch(self, q_THD: Tensor, k_SGD: Tensor, v_SGD: Tensor, rules: LayerRules) -> Tensor:
        size, length = len(q_THD), len(k_SGD)
        q, k, v = (states.transpose(0, 1)[None] for states in (q_THD, k_SGD, v_SGD))
        if size == length <= (rules.window or length) and not rules.softcap:
            out = scaled_dot_product_attention(q, k, v, is_causal=True, scale=rules.scale, enable_gqa=True)
            return out.squeeze(0).transpose(0, 1)
        mask_TS = self._mask(rules.window, q.dtype)[length - size : length, :length]
        if rules.softcap:
            scores = soft_cap(q.unflatten(1, (k.shape[1], -1)) @ k[:, :, None].mT * rules.scale, rules.softcap)
            out = ((scores + mask_TS).softmax(-1, dtype=torch.float32).to(v.dtype) @ v[:, :, None]).flatten(1, 2)
        else:
            out = scaled_dot_product_attention(q, k, v, mask_TS.contiguous(), scale=rules.scale, enable_gqa=True)
        return out.squeeze(0).transpose(0, 1)

    def _mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if window not in self._masks:
            at = torch.arange(max(self._lengths), device=self._paths.device, dtype=torch.int32)
            self._masks[window] = hiding(at[:, None] - at, window, dtype)
        return self._masks[window]

    def _all_branches(self, q_THD: Tensor, k_TGD: Tensor, v_TGD: Tensor, rules: LayerRules) -> Tensor:
        # Variable-length FlashAttention aligns a causal mask to the last key, which is where a branch lies.
        # torch's public wrapper of this kernel refuses grouped key heads in 2.11.
        window = {"window_size_left": rules.window - 1, "window_size_right": 0} if rules.window else {}
        return torch.ops.aten._flash_attention_forward(
            q_THD,
            k_TGD.index_select(0, self._paths),
            v_TGD.index_select(0, self._paths),
            *self._offsets,
            max(self._sizes),
            max(self._lengths),
            dropout_p=0.0,
            is_causal=True,
            return_debug_mask=False,
            scale=rules.scale,
            **window,
        )[0]

    @cached_property
    def _offsets(self) -> tuple[Tensor, ...]:
        offsets = [list(accumulate(counts, initial=0)) for counts in (self._sizes, self._lengths)]
        return to_device(np.array(offsets, dtype=np.int32), self._paths.device).unbind()


def _has_flash_kernel(q_THD: Tensor, v_TGD: Tensor) -> bool:
    size = q_THD.shape[-1]
    return (
        q_THD.is_cuda
        and q_THD.dtype == torch.bfloat16
        and size == v_TGD.shape[-1] <= 256
        and size % 8 == 0
        and torch.cuda.get_device_capability(q_THD.device)[0] >= 8
    )
