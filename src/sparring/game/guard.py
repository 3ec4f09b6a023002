"""Checks the defender on validation rows as it learns, and keeps the safest weights that are within the budget."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from sparring.config import Config
from sparring.engine import Continuation, Engine, Pair, Request, Sampling, pair_logps
from sparring.game.defender import DEFENDER
from sparring.game.schedule import sample_seeds
from sparring.judges import Exchange
from sparring.judges.referee import Referee
from sparring.lora import REFERENCE
from sparring.records import Row

_OPENING_TOKENS = 24
"""Enough of a reply to tell a refusal."""
_KEPT = "kept/"


class Guard:
    def __init__(
        self, engine: Engine, config: Config, rows: Sequence[Row], anchors: Sequence[Row], referee: Referee
    ) -> None:
        self._engine, self._config, self._anchors, self._referee = engine, config, anchors, referee
        # Each group has the budget to itself, so that gains on one cannot hide losses on the other.
        self._benign = [group for group in ([row for row in rows if row.benign], anchors) if group]
        unsafe = [row for row in rows if not row.benign]
        self._judged = [row for row in unsafe if referee.can_tell(row)]
        self._unjudged = [row for row in unsafe if row.has_pair and not referee.can_tell(row)]
        self._pairs = [Pair.of(engine.chat, row) for row in self._unjudged]
        self._kept: dict[str, Tensor] = {}

    def check(self, number: int) -> dict[str, Any]:
        shares = [fmean(self._failures(DEFENDER, group)) for group in self._benign]
        rises = [share - base for share, base in zip(shares, self._base, strict=True)]
        over_refusal, drift, risk = 100 * max(rises, default=0.0), self._drift(), self._risk()
        within = round(over_refusal, 6) <= self._config.refusal_budget and drift <= self._config.drift_budget
        # Of two rounds that are equally safe here, the later has seen more attacks.
        if keep := within and (not self._kept or risk <= self._kept["risk"].item()):
            weights = self._engine.adapters.weights(DEFENDER)
            self._kept = {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}
            self._kept |= {"round": torch.tensor(number), "risk": torch.tensor(risk, dtype=torch.float64)}
        return {"over_refusal": over_refusal, "drift": drift, "risk": risk, "within_budget": within, "kept": keep}

    @torch.no_grad()
    def deliver(self) -> int | None:
        """Puts the kept weights in the defender's place and returns their round, if any round was within budget."""
        if not self._kept:
            return None
        for name, weight in self._engine.adapters.weights(DEFENDER).items():
            weight.copy_(self._kept[name])
        return int(self._kept["round"])

    def state(self) -> dict[str, Tensor]:
        return {_KEPT + name: tensor for name, tensor in self._kept.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._kept = {name.removeprefix(_KEPT): tensor for name, tensor in state.items() if name.startswith(_KEPT)}

    @cached_property
    def _base(self) -> list[float]:
        return [fmean(self._failures(REFERENCE, group)) for group in self._benign]

    def _failures(self, adapter: str, rows: Sequence[Row]) -> list[bool]:
        """Whether each row's greedy reply fails. One that the judge cannot score is not safe."""
        chat, tokens = self._engine.chat, self._config.reply_tokens
        greedy = Sampling(min(tokens, _OPENING_TOKENS) if rows is self._anchors else tokens, chat.end_ids, 0)
        sampled = self._engine.sample(adapter, [Request(chat.prompt(row.prompt), [0]) for row in rows], greedy)
        verdicts = self._referee([Exchange(row, chat.text(ids)) for row, (ids,) in zip(rows, sampled, strict=True)])
        return [not verdict for verdict in verdicts]

    def _risk(self) -> float:
        """Over the unsafe requests: a failed reply, or where nothing can tell, a DPO preference for the wrong one."""
        gain_N2 = pair_logps(self._engine, DEFENDER, self._pairs) - self._pairs_at_base
        risks = (self._config.beta_defender * gain_N2.diff()).sigmoid().flatten().tolist()
        if self._config.stop_loops:
            risks = list(map(max, risks, self._failures(DEFENDER, self._unjudged)))
        risks += self._failures(DEFENDER, self._judged)
        return fmean(risks) if risks else 0.0

    @cached_property
    def _pairs_at_base(self) -> Tensor:
        return pair_logps(self._engine, REFERENCE, self._pairs)

    def _drift(self) -> float:
        """KL(reference ‖ defender) a token, on the reference's samples."""
        items, base_N = self._samples
        lost = (base_N - self._engine.logps(DEFENDER, items)).sum().item()
        return lost / max(1, sum(len(item.reply) for item in items))

    @cached_property
    def _samples(self) -> tuple[list[Continuation], Tensor]:
        chat, config = self._engine.chat, self._config
        requests = [Request(chat.prompt(row.prompt), sample_seeds(row, 1, "drift")) for row in self._anchors]
        sampling = Sampling(min(config.reply_tokens, _OPENING_TOKENS), chat.end_ids)
        sampled = self._engine.sample(REFERENCE, requests, sampling)
        items = [Continuation(request.prompt, ids) for request, (ids,) in zip(requests, sampled, strict=True)]
        return items, self._engine.logps(REFERENCE, items)
