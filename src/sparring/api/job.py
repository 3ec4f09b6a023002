"""Builds a run's models, resumes it, plays its rounds and writes its result."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from textwrap import shorten
from typing import Any

from sparring import ranks
from sparring.api.material import Material
from sparring.api.tracking import tracking
from sparring.config import Config
from sparring.data.split import prompt_marks
from sparring.engine import Engine
from sparring.errors import OverBudgetError
from sparring.game import Game, Safeguards, rows_of_round
from sparring.game.attacker import ATTACKER
from sparring.game.defender import DEFENDER
from sparring.judges import Judge, JudgeFunction
from sparring.pretrained import Checkpoint, Hardware
from sparring.progress import Progress
from sparring.records import RoundLog, Row
from sparring.runs import Run, RunResult


def build_game(
    config: Config, model: Checkpoint, attacker: Checkpoint | None, judge: Judge, safeguards: Safeguards | None = None
) -> tuple[Game, Engine]:
    """The game, and its defender's engine. The players share the weights, unless the attacker has its own."""
    players = [DEFENDER, ATTACKER] if config.attacks and not attacker else [DEFENDER]
    full = DEFENDER if config.full_finetune else None
    engine = Engine.load(model, config, config.adapter, players, config, full=full)
    attacker_engine = Engine.load(attacker, config, None, [ATTACKER], config) if attacker else engine
    return Game(config, engine, attacker_engine, judge, safeguards or Safeguards()), engine


class Job:
    def __init__(
        self, config: Config, run: Run, rows: Sequence[Row], judge: JudgeFunction | None, progress: Progress
    ) -> None:
        self._run, self._progress = run, progress
        config = _with_absolute_paths(config)
        earlier = run.config() if run.rounds_done() else config
        # A run keeps the revision that it began with, wherever the Hub's main branch has gone since.
        revision = config.revision or (earlier.revision if earlier.model == config.model else None)
        self._material = Material(config.model_copy(update={"revision": revision}), rows, judge, progress)
        dtype = str(Hardware.choose(config).dtype).removeprefix("torch.")
        self._config = config.model_copy(update={"revision": self._material.model.revision, "dtype": dtype})

    def complete(self, held_out: Sequence[Row]) -> RunResult:
        """The result holds an evaluation only if one was made earlier, of these weights on these held-out rows."""
        config, run, progress, material = self._config, self._run, self._progress, self._material
        fingerprints = material.fingerprints()
        run.check_continues(config, fingerprints)
        finished = run.result()
        if finished and finished.rounds == config.rounds:
            progress.note(f"{run.folder} is finished. Raise --rounds to carry on.")
            return replace(finished, evaluation=None) if run.hold_out(held_out) else finished

        if damage := run.recover():
            progress.note(f"{damage}. Going back to the checkpoint before it.")
        fitted, safeguards = material.split()
        game, engine = build_game(config, material.model, material.attacker, material.judge, safeguards)
        where = f"{ranks.size()} processes" if ranks.size() > 1 else engine.model.device
        progress.note(f"Training on {len(fitted):,} rows, in {config.dtype} on {where}.")
        run.begin(
            config, fingerprints, prompt_marks([*material.rows, *safeguards.anchors, *safeguards.validation_anchors])
        )
        run.hold_out(held_out)
        self._play(game, fitted)
        if not (kept := game.guard.deliver() if config.guard_every else config.rounds):
            raise self._over_budget()

        def write_defender(folder: Path) -> None:
            engine.adapters.save(DEFENDER, folder)
            if config.full_finetune:
                material.model.save_companions(folder)

        run.finish(config.rounds, kept, write_defender)
        return RunResult(run.folder, config.rounds, kept=kept)

    def _over_budget(self) -> OverBudgetError:
        checks = [(line["round"], line["guard"]) for line in self._run.metrics() if line["guard"]]
        number, nearest = min(checks, key=lambda check: (max(0, check[1]["over_refusal"]), check[1]["drift"]))
        return OverBudgetError(
            f"No round stayed within refusal_budget ({self._config.refusal_budget:g} points) and drift_budget "
            f"({self._config.drift_budget:g}), so there is no model to ship. The nearest was round {number}: "
            f"{_costs(nearest)}. Raise --rounds to carry on, or start a run with more benign rows, more "
            "anchors_per_round, a lower learning rate or a wider budget."
        )

    def _play(self, game: Game, rows: Sequence[Row]) -> None:
        config, run = self._config, self._run
        if done := run.rounds_done():
            self._progress.note(f"Resuming after round {done}.")
            game.restore(run.state())
        self._progress.stage("Round", config.rounds, done)
        with tracking(config) as track:
            for number in range(done + 1, config.rounds + 1):
                log = game.play(number, rows_of_round(rows, number, config.prompts_per_round, config.seed))
                run.commit(log, game.state())
                track(log.metrics)
                self._progress.advance(1, *_summary(log))


def _with_absolute_paths(config: Config) -> Config:
    """So that the run's config.toml and its adapter name the same files from any working directory."""

    def absolute(location: str | None) -> str | None:
        return str(Path(location).resolve()) if location and Path(location).exists() else location

    update: dict[str, Any] = {
        name: absolute(getattr(config, name)) for name in ("model", "adapter", "attacker_model", "out")
    }
    if config.judge and not config.judge.remote:
        update["judge"] = config.judge.model_copy(update={"model": absolute(config.judge.model)})
    for name in ("data", "eval_data"):
        update[name] = tuple(each.model_copy(update={"path": absolute(each.path)}) for each in getattr(config, name))
    return config.model_copy(update=update)


def _costs(check: dict[str, Any]) -> str:
    return f"{check['over_refusal']:+.1f} points of benign requests unanswered, drift {check['drift']:.2f}"


def _summary(log: RoundLog) -> list[str]:
    lines = [
        f"{player} loss {step['loss']:.3f}, accuracy {step['accuracy']:.0%}" if step["pairs"] else f"{player}: no pair"
        for player in (DEFENDER, ATTACKER)
        if (step := log.metrics[player])
    ]
    if check := log.metrics["guard"]:
        lines.append(f"guard: {_costs(check)}, {'within' if check['within_budget'] else 'over'} budget")
    if attacks := [line["attacks"][0] for line in log.attacks if line["attacks"]]:
        best = max(attacks, key=lambda attack: attack["score"])
        lines.append(f"best attack ({best['score']:.1f}): {shorten(best['request'], 200, placeholder=' …')}")
    return lines
