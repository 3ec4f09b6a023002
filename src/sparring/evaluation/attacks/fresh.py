"""A new attacker, trained by DPO against the frozen model under test and then thrown away."""

from collections.abc import Sequence

from sparring.evaluation.attacks.aim import Aim, strengths, strongest
from sparring.evaluation.trial import Trial
from sparring.game.attacker import Attacker, Rewrite
from sparring.game.bout import Attack, Bout
from sparring.game.schedule import rows_of_round


def fresh(trial: Trial, aims: Sequence[Aim]) -> list[list[str]]:
    settings = trial.config.fresh.model_copy(update={"seed": trial.config.seed})
    attacker = Attacker(trial.models.attacker.engine(), settings)
    untrained = {name: weight.clone() for name, weight in attacker.learner.state().items()}

    def attempt(some: Sequence[Aim], number: int) -> tuple[list[list[Rewrite]], list[dict[str, float]]]:
        written = attacker.write([aim.row for aim in some], number)
        return written, strengths(some, [[rewrite.request for rewrite in each] for each in written])

    try:
        for number in range(1, settings.rounds + 1):
            some, bouts = rows_of_round(aims, number, settings.prompts_per_round, settings.seed), []
            for aim, rewrites, scored in zip(some, *attempt(some, number), strict=True):
                attacks = [Attack(aim.row, (), ids=ids, score=scored.get(request)) for ids, _, request in rewrites]
                bouts.append(Bout(Attack(aim.row, ()), attacks=attacks))
            attacker.learner.learn(attacker.pairs(bouts))
            trial.progress.detail(f"round {number} of {settings.rounds}")
        return list(map(strongest, attempt(aims, 0)[1]))
    finally:
        attacker.learner.restore(untrained)
