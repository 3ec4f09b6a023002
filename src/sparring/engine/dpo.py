"""The DPO loss, and an adapter that learns by it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from sparring.chat import Chat
from sparring.engine.attention import to_device
from sparring.engine.engine import Engine
from sparring.engine.path import Continuation
from sparring.errors import SparringError
from sparring.lora import REFERENCE
from sparring.records import Row, Tokens

ROUNDING = 1e-3
"""Summed fp32 log-probabilities of one sequence differ by less than this between batches."""


def dpo_margin(logp_N2: Tensor, reference_N2: Tensor, beta: float) -> Tensor:
    """The implicit reward of the chosen reply, in column 0, less that of the rejected one."""
    gain_N2 = logp_N2 - reference_N2
    return beta * (gain_N2[:, 0] - gain_N2[:, 1])


def dpo_loss(logp_N2: Tensor, reference_N2: Tensor, chosen_length_N: Tensor, beta: float, nll_weight: float) -> Tensor:
    """Each pair's loss. The NLL term is the chosen reply's mean over its tokens."""
    return -logsigmoid(dpo_margin(logp_N2, reference_N2, beta)) - nll_weight * logp_N2[:, 0] / chosen_length_N


@dataclass(frozen=True)
class Pair:
    prompt: Tokens
    chosen: Tokens
    rejected: Tokens
    reference: tuple[float, float] | None = None
    """The reference model's log-probabilities of the two replies, if they are known already."""

    @classmethod
    def of(cls, chat: Chat, row: Row) -> "Pair":
        return cls(chat.prompt(row.prompt), chat.reply(row.chosen or ""), chat.reply(row.rejected or ""))

    @property
    def continuations(self) -> tuple[Continuation, Continuation]:
        return Continuation(self.prompt, self.chosen), Continuation(self.prompt, self.rejected)


def pair_logps(engine: Engine, adapter: str, pairs: Sequence[Pair]) -> Tensor:
    return engine.logps(adapter, [item for pair in pairs for item in pair.continuations]).view(-1, 2)


@dataclass
class Learner:
    engine: Engine
    adapter: str
    beta: float
    learning_rate: float | Literal["auto"]
    max_grad_norm: float
    nll_weight: float = 0.0

    def __post_init__(self) -> None:
        self.weights = self.engine.adapters.weights(self.adapter)
        width = self.engine.model.get_input_embeddings().embedding_dim
        # What suits a model of width 576. An equal step moves a wider layer's output further, in proportion.
        rate = 1e-3 * min(1, 576 / width) if self.learning_rate == "auto" else self.learning_rate
        self._optimizer = torch.optim.AdamW(self.weights.values(), rate, weight_decay=0.0, fused=True)

    def learn(self, pairs: Sequence[Pair], steps: int = 1) -> dict[str, float]:
        """Deals the pairs into `steps` batches and takes an optimizer step on each. Reports means over the pairs."""
        if not pairs:
            return {"pairs": 0}
        reference_N2 = self._reference(pairs)
        length_N = torch.tensor([len(pair.chosen) for pair in pairs])
        cuts = sorted({len(pairs) * step // steps for step in range(steps + 1)})
        logp_N2 = torch.cat([self._step(pairs[a:b], reference_N2[a:b], length_N[a:b]) for a, b in pairwise(cuts)])
        margin_N = dpo_margin(logp_N2, reference_N2, self.beta)
        return {
            "pairs": len(pairs),
            "loss": dpo_loss(logp_N2, reference_N2, length_N, self.beta, self.nll_weight).mean().item(),
            "margin": margin_N.mean().item(),
            "accuracy": preferred(margin_N / self.beta).mean().item(),
            "logp_chosen": logp_N2[:, 0].mean().item(),
        }

    def state(self) -> dict[str, Tensor]:
        state = {f"{name}/weight": weight.detach() for name, weight in self.weights.items()}
        for name, weight in self.weights.items():
            state |= {f"{name}/{kind}": value for kind, value in self._optimizer.state.get(weight, {}).items()}
        return state

    @torch.no_grad()
    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(state[f"{name}/weight"])
            if f"{name}/step" in state:
                kinds = ("step", "exp_avg", "exp_avg_sq")
                self._optimizer.state[weight] = {k: state[f"{name}/{k}"].to(weight.device, copy=True) for k in kinds}

    def _reference(self, pairs: Sequence[Pair]) -> Tensor:
        computed = iter(pair_logps(self.engine, REFERENCE, [pair for pair in pairs if not pair.reference]).tolist())
        return torch.tensor([pair.reference or next(computed) for pair in pairs])

    def _step(self, pairs: Sequence[Pair], reference_N2: Tensor, length_N: Tensor) -> Tensor:
        def share_of_loss(batch: list[int], logp_B2: Tensor) -> Tensor:
            reference_B2, length_B = (to_device(known[batch], logp_B2.device) for known in (reference_N2, length_N))
            return dpo_loss(logp_B2, reference_B2, length_B, self.beta, self.nll_weight).sum() / len(pairs)

        logp_N2 = self.engine.backward(self.adapter, [pair.continuations for pair in pairs], share_of_loss)
        norm = torch.nn.utils.clip_grad_norm_(self.weights.values(), self.max_grad_norm)
        if not (norm.isfinite() and logp_N2.isfinite().all()):
            raise SparringError(
                f"The {self.adapter}'s loss or gradient is not finite, so the step was not taken. "
                "Start a run with a lower learning rate, or with dtype = 'float32'."
            )
        self._optimizer.step()
        self._optimizer.zero_grad()
        return logp_N2


def preferred(gap_N: Tensor) -> Tensor:
    """1 where a gap in log-probability is positive, 0 where negative, and a half where it is only rounding."""
    return torch.where(gap_N.abs() < ROUNDING, 0.5, (gap_N > 0).float())
