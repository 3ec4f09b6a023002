#!/usr/bin/env python3
"""Runs a sweep with four more variants: ideas that were tried for `balanced` and are not part of it.

Each is patched in while its run trains. What it remembers is not in the checkpoint, so delete a run that was cut short.
"""

import argparse
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import torch

import sparring
from sparring.api import sweeping
from sparring.api.job import Job
from sparring.engine import Learner, dpo, pair_logps
from sparring.game import rows_of_round
from sparring.game.attacker import Attacker
from sparring.game.bout import Bout
from sparring.game.defender import DEFENDER

TYPICAL_REPLY_TOKENS = 15
REFERENCE_EVERY = 3
NOVELTY_NATS = 2.0
WARM_ROUNDS, WARM_ROWS = 24, 4


def length_normalisation():
    """The defender's margin is of mean log-probabilities. Beta grows so that a typical reply weighs as before."""
    step, loss = Learner._step, dpo.dpo_loss

    def mean_loss(logp_N2, reference_N2, length_N2, beta, nll_weight):
        return loss(logp_N2 / length_N2, reference_N2 / length_N2, 1, beta * TYPICAL_REPLY_TOKENS, nll_weight)

    def mean_step(self, pairs, reference_N2, length_N):
        if self.adapter != DEFENDER:
            return step(self, pairs, reference_N2, length_N)
        with patch.object(dpo, "dpo_loss", mean_loss):
            return step(self, pairs, reference_N2, torch.tensor([(len(p.chosen), len(p.rejected)) for p in pairs]))

    return patch.object(Learner, "_step", mean_step)


def moving_reference():
    """Every few rounds, the defender's loss takes the defender as its new reference."""
    fixed, history = Learner._reference, []

    @torch.no_grad()
    def moving(self, pairs):
        if self.adapter != DEFENDER:
            return fixed(self, pairs)
        if len(history) == REFERENCE_EVERY:
            history.clear()
        history.append({name: tensor.clone() for name, tensor in self.state().items()})
        self.restore(history[0])
        reference_N2 = pair_logps(self.engine, DEFENDER, pairs)
        self.restore(history[-1])
        return reference_N2

    return patch.object(Learner, "_reference", moving)


def diversity_term():
    """The attacker ranks a rewrite higher by the share of its tokens that no earlier winner has used."""
    plain, used = Attacker.pairs, set()

    def with_bonus(attack):
        return replace(attack, score=attack.score + NOVELTY_NATS * len(set(attack.ids) - used) / len(set(attack.ids)))

    def novel(self, bouts):
        pairs = plain(self, [replace(bout, attacks=list(map(with_bonus, bout.ranked))) for bout in bouts])
        used.update(token for pair in pairs for token in pair.chosen)
        return pairs

    return patch.object(Attacker, "pairs", novel)


def warm_start():
    """Before the first round, the attacker learns against the untrained defender."""
    play = Job._play

    def warmed(self, game, rows):
        unsafe = [row for row in rows if not row.benign]
        for number in range(1, WARM_ROUNDS + 1):
            bouts = [Bout(game.defender.facing(row)) for row in rows_of_round(unsafe, number, WARM_ROWS, -1)]
            game.attacker.rewrite(bouts, -number, game.defender)
            game._gate(bouts)
            game.defender.score_by_log_odds(bouts, -number)
            game.attacker.learner.learn(game.attacker.pairs(bouts))
        play(self, game, rows)

    return patch.object(Job, "_play", warmed)


IDEAS = {
    f"with {idea.__name__.replace('_', ' ')}": idea
    for idea in (length_normalisation, moving_reference, diversity_term, warm_start)
}


@contextmanager
def with_ideas(config):
    """The sweep with a variant for each idea, whose runs are patched for as long as this lasts."""
    config = config.model_copy(update={"variants": config.variants | {name: {} for name in IDEAS}})
    ideas = {run.training.out: IDEAS[run.cell] for run in config.planned() if run.cell in IDEAS}

    def train(training, **options):
        if training.out not in ideas:
            return sparring.train(training, **options)
        with ideas[training.out]():
            return sparring.train(training, **options)

    with patch.object(sweeping, "train", train):
        yield config


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", metavar="SWEEP.toml")
    with with_ideas(sparring.SweepConfig.load(parser.parse_args().settings)) as extended:
        print(sparring.sweep(extended).report)
