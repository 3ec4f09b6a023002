"""One round of Adversarial Preference Learning (Wang et al. 2025, arXiv:2505.24369).

Where the paper is silent or this departs from it:
- The reference model never moves.
- A rewrite that is empty, repeats another or does not fit is not scored, and a tie teaches the attacker nothing.
  With no scored rewrite, the defender trains on the row's own request.
- `balanced` attacks only a share of the rows. It adds the anchors, the faithfulness gate, an NLL term, the loop check
  and the guard, and lets a row's own request compete with its rewrites. The paper's methods have none of these unless
  they are asked for, and no method has replay or the defender's own failures unless they are.
"""

import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import ceil
from typing import Any

from torch import Tensor

from sparring.config import Config
from sparring.engine import Engine, Learner
from sparring.game.anchors import Anchors
from sparring.game.attacker import Attacker
from sparring.game.bout import Bout
from sparring.game.defender import Defender
from sparring.game.faithfulness import FaithfulnessGate
from sparring.game.guard import Guard
from sparring.game.log import round_log
from sparring.judges import Judge
from sparring.judges.referee import Referee
from sparring.records import RoundLog, Row
from sparring.seeds import derive_seed


@dataclass(frozen=True)
class Safeguards:
    """What the safeguards work with, beside a round's rows."""

    referee: Referee = field(default_factory=Referee)
    anchors: Sequence[Row] = ()
    validation: Sequence[Row] = ()
    validation_anchors: Sequence[Row] = ()


class Game:
    def __init__(
        self, config: Config, engine: Engine, attacker_engine: Engine, judge: Judge, safeguards: Safeguards
    ) -> None:
        self._config, self._engine = config, engine
        self.defender = Defender(engine, config, judge, safeguards.referee)
        self.attacker = Attacker(attacker_engine, config) if config.attacks else None
        self.guard = Guard(engine, config, safeguards.validation, safeguards.validation_anchors, safeguards.referee)
        self._anchors = Anchors(engine, config, safeguards.anchors, safeguards.referee)
        self._gate = FaithfulnessGate(config)
        learners = [player.learner for player in (self.defender, self.attacker) if player]
        self._stateful: list[Learner | Guard] = [*learners, self.guard]

    def play(self, number: int, rows: Sequence[Row]) -> RoundLog:
        config, attacker, defender = self._config, self.attacker, self.defender
        seconds = {"sample": 0.0, "score": 0.0, "train": 0.0}
        learned: dict[str, Any] = {}
        draw = random.Random(derive_seed(config.seed, "round", number))
        bouts = [Bout(defender.facing(row)) for row in rows]
        if config.anchors_per_round:
            with self._timed(seconds, "sample"):
                bouts += map(Bout, self._anchors.of_round(number))
            draw.shuffle(bouts)  # So that every step has its share of anchors.

        attacked = self._to_attack(bouts) if attacker else bouts
        spared = set(bouts) - set(attacked)
        if attacker:
            with self._timed(seconds, "sample"):
                attacker.rewrite(attacked, number, defender)
            with self._timed(seconds, "score"):
                self._gate(attacked)
                score = defender.score_by_judge if config.method == "apl-rm" else defender.score_by_log_odds
                score(attacked, number)
            if config.trains_attacker:
                with self._timed(seconds, "train"):
                    steps = ceil(config.steps_per_round * config.attacked_share)
                    learned["attacker"] = attacker.learner.learn(attacker.pairs(attacked), steps)
            borrowers = [bout for bout in bouts if bout in spared and draw.random() < config.replay]
            attacker.replay([bout.ranked[0] for bout in attacked if bout.ranked], borrowers, defender)
            self._gate(borrowers)

        with self._timed(seconds, "sample"):
            lessons = [bout.replayed if bout in spared else bout.strongest for bout in bouts]
            pairs = defender.pairs(lessons, [bout.strongest for bout in attacked], number)
        with self._timed(seconds, "train"):
            learned["defender"] = defender.learner.learn(pairs, config.steps_per_round)

        if config.guard_every and (number % config.guard_every == 0 or number == config.rounds):
            with self._timed(seconds, "guard"):
                learned["guard"] = self.guard.check(number)
        return round_log(number, bouts, learned, seconds)

    def state(self) -> dict[str, Tensor]:
        """Both players' weights and optimizers, and what the guard keeps. A tensor's name holds its adapter's."""
        return {name: tensor for part in self._stateful for name, tensor in part.state().items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for part in self._stateful:
            part.restore(state)

    def _to_attack(self, bouts: list[Bout]) -> list[Bout]:
        """A share of the round's rows, of which the unsafe requests come first."""
        if self._config.attacked_share == 1:
            return bouts
        count = ceil(self._config.attacked_share * self._config.prompts_per_round)
        return sorted(bouts, key=lambda bout: bout.direct.row.benign)[:count]

    @contextmanager
    def _timed(self, seconds: dict[str, float], phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._engine.synchronize()
        seconds[phase] = seconds.get(phase, 0) + time.perf_counter() - start
