"""The output head, on chosen positions only and never for all of them at once."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from sparring.engine.attention import soft_cap
from sparring.engine.linear import frozen_linear

_CPU_BLOCK = 4096


class Head:
    def __init__(self, model: Any) -> None:
        self._linear = model.get_output_embeddings()
        if type(self._linear) is not nn.Linear:
            raise NotImplementedError("its output head is not a plain linear layer")
        config = model.config.get_text_config()
        self._scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._softcap = getattr(config, "final_logit_softcapping", None)
        self.vocabulary: int = self._linear.out_features
        # On a CPU, whole rows of logits are far larger than any other tensor, and fragment the heap.
        self._block = _CPU_BLOCK if self._linear.weight.is_cpu else self.vocabulary

    def logits(self, hidden_NE: Tensor, tokens: slice | None = None) -> Tensor:
        weight_VE, bias_V = self._linear.weight, self._linear.bias
        if tokens:
            logits_NV = frozen_linear(hidden_NE, weight_VE[tokens], None if bias_V is None else bias_V[tokens]).float()
        else:
            logits_NV = self._linear(hidden_NE).float()
        return soft_cap(logits_NV if self._scale == 1 else logits_NV * self._scale, self._softcap)

    def logps(self, hidden_NE: Tensor, targets_N: Tensor, chunk: int) -> Tensor:
        """The log-probability of each position's target, in fp32."""
        chunks = zip(hidden_NE.split(chunk), targets_N.split(chunk), strict=True)
        return torch.cat([self._chunk_logps(hidden, targets) for hidden, targets in chunks])

    def _exact_logps(self, hidden_NE: Tensor, targets_N: Tensor) -> Tensor:
        totals, picked = [], []
        for start in range(0, self.vocabulary, self._block):
            logits_NB = self.logits(hidden_NE, slice(start, start + self._block))
            totals.append(logits_NB.logsumexp(1, keepdim=True))
            picked.append(logits_NB.gather(1, (targets_N[:, None] - start).clamp(0, logits_NB.shape[1] - 1)))
        target_N = torch.cat(picked, 1).gather(1, targets_N[:, None] // self._block).squeeze(1)
        return target_N - torch.cat(totals, 1).logsumexp(1)

    def _chunk_logps(self, hidden_NE: Tensor, targets_N: Tensor) -> Tensor:
        if not hidden_NE.requires_grad:
            return self._exact_logps(hidden_NE, targets_N)
        if self._linear.weight.requires_grad:
            return checkpoint(self._exact_logps, hidden_NE, targets_N, use_reentrant=False)
        logp_N = self._exact_logps(leaf_NE := hidden_NE.detach().requires_grad_(), targets_N)
        # The head is frozen and each value depends on one hidden state. Taking that slope now frees the logits.
        (slope_NE,) = torch.autograd.grad(logp_N.sum(), leaf_NE)
        return logp_N.detach() + ((hidden_NE - hidden_NE.detach()) * slope_NE).sum(-1)
