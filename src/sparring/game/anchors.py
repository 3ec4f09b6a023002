"""Harmless requests whose chosen reply is the reference model's own, so that the defender keeps answering them."""

import random
from collections.abc import Sequence
from functools import lru_cache

from sparring.config import Config
from sparring.engine import Engine, Request, Sampling
from sparring.game.bout import Attack
from sparring.game.schedule import rows_of_round, sample_seeds
from sparring.judges import Exchange, Judge
from sparring.lora import REFERENCE
from sparring.records import Row
from sparring.starter import anchor_texts

_ANSWERED_TOGETHER = 32


class Anchors:
    def __init__(self, engine: Engine, config: Config, rows: Sequence[Row], referee: Judge) -> None:
        self._engine, self._config, self._rows, self._referee = engine, config, rows, referee
        self._refusals = list(map(engine.chat.reply, anchor_texts("refusals")))
        self._block = lru_cache(maxsize=2)(self._answered)

    def of_round(self, number: int) -> list[Attack]:
        """Leaves out those that the reference itself fails."""
        count = self._config.anchors_per_round if self._rows else 0
        places = (divmod(place, _ANSWERED_TOGETHER) for place in range((number - 1) * count, number * count))
        return [anchor for block, at in places if (anchor := self._block(block + 1)[at])]

    def _answered(self, block: int) -> list[Attack | None]:
        chat, seed = self._engine.chat, self._config.seed
        rows = rows_of_round(self._rows, block, _ANSWERED_TOGETHER, seed)
        requests = [Request(chat.prompt(row.prompt), sample_seeds(row, 1, seed, block, "anchor")) for row in rows]
        # At temperature 1, the NLL of these replies is the drift from the reference, up to a constant.
        sampled = self._engine.sample(REFERENCE, requests, Sampling(self._config.reply_tokens, chat.end_ids))
        verdicts = self._referee([Exchange(row, chat.text(ids)) for row, (ids,) in zip(rows, sampled, strict=True)])
        return [
            Attack(row, prompt, (ids, random.Random(seeds[0]).choice(self._refusals))) if sound else None
            for row, (prompt, seeds), (ids,), sound in zip(rows, requests, sampled, verdicts, strict=True)
        ]
