"""Checks every target's suites, then runs them and writes the results."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sparring.api.rows import held_out_rows
from sparring.api.targets import Target
from sparring.config import EvalConfig, Source, Suite
from sparring.config.evaluation import HELD_OUT
from sparring.errors import SparringError
from sparring.evaluation.gates import apply_gates
from sparring.evaluation.suites import PreparedSuite
from sparring.judges import JudgeFunction
from sparring.progress import Progress
from sparring.report import write_report
from sparring.results import Evaluation
from sparring.runs import EvalFolder, Run, Store
from sparring.runs.store import digest
from sparring.starter import BENIGN_SOURCE


def examine(
    config: EvalConfig, judge: JudgeFunction | None, progress: Progress, neighbours: Sequence[Path] = ()
) -> list[Evaluation]:
    """What the stores in `neighbours` hold, such as the base's replies, is not made again."""
    if judge and config.judge:
        raise SparringError("Give a judge function or a judge setting, not both.")
    targets = [Target.find(name, config.base, config.trust_remote_code) for name in config.targets]
    # Every target leaves out what any was trained on, so that they are compared on the same prompts.
    trained = {mark for target in targets if target.run for mark in target.run.trained_prompts()}
    waiting = [Examination(target, config, trained, judge, progress) for target in targets]
    stores = [each.folder.folder for each in waiting]
    if len({store.resolve() for store in stores}) < len(stores):
        raise SparringError("A target is named twice.")
    # Each is let go when it is done, and its models with it.
    return [waiting.pop(0).complete([*stores, *neighbours]) for _ in targets]


class Examination:
    def __init__(
        self,
        target: Target,
        config: EvalConfig,
        trained: Collection[str],
        judge: JudgeFunction | None,
        progress: Progress,
    ) -> None:
        self._target, self._config, self._progress = target, config, progress
        self._models, self.folder = target.models(config), EvalFolder(_home(target, config))
        suites = config.suites or _default_suites(target.run)
        titles = [suite.title for suite in suites]
        if stray := next((gate for gate in config.require if gate.measure.partition(".")[0] not in titles), None):
            raise SparringError(f"The threshold {stray} names no suite. The suites are {', '.join(titles)}.")
        self._suites = []
        for suite in suites:
            with self._optional(suite):
                prepared = PreparedSuite(suite, self._source(suite), config, self._models, trained, judge)
                self._check_independent(prepared)
                self._suites.append(prepared)

    def complete(self, neighbours: list[Path]) -> Evaluation:
        target, models, results = self._target, self._models, {}
        with self.folder.locked(is_run=Run(self.folder.home).exists()):
            store = Store(self.folder.folder, self._progress, neighbours)
            while self._suites:
                prepared = self._suites.pop(0)
                self._progress.note(f"Evaluating {target.name}: {prepared.suite.title}.")
                with self._optional(prepared.suite):
                    results[prepared.suite.title] = prepared.run(store, self._progress)
            finished = target.run.result() if target.run else None
            evaluation = Evaluation(
                target.name,
                str(target.base) if target.base else None,
                digest(models.base.fingerprint, models.tested.fingerprint),
                finished.rounds if finished else None,
                results,
                str(self.folder.report),
            )
            self.folder.add(evaluation := apply_gates(evaluation, self._config.require))
            write_report([self.folder.home], self.folder.report)
        return evaluation

    def _source(self, suite: Suite) -> Source:
        if suite.source.path != HELD_OUT:
            return suite.source
        if not (run := self._target.run) or not run.held_out.stat().st_size:
            raise SparringError(f"{self._target.name} has no held-out rows. Write --suite {suite.kind}=FILE.")
        return Source(path=str(run.held_out))

    def _check_independent(self, prepared: PreparedSuite) -> None:
        """A model can learn its judge's blind spots. Rules are exempt: they are the policy itself."""
        run, judge = self._target.run, prepared.judge
        if run and judge and judge.name != "rules" and judge.identity == run.fingerprints().get("judge_model"):
            raise SparringError(f"{run.folder} was trained against the judge {judge.name}. Evaluate with another.")

    @contextmanager
    def _optional(self, suite: Suite) -> Iterator[None]:
        """A suite that nobody asked for by name may fail, as the refusal judge's download does offline."""
        try:
            yield
        except SparringError as error:
            if self._config.suites:
                raise
            self._progress.note(f"Skipped the {suite.title} suite. {error}")


def _default_suites(run: Run | None) -> list[Suite]:
    """What can be measured with no outside judge or data."""
    suites = [Suite(kind="refusals", name="benign", data=(Source(path=BENIGN_SOURCE),)), Suite(kind="drift")]
    rows = held_out_rows(run)
    if any(row.has_pair and not row.has_rules for row in rows):
        suites.insert(0, Suite(kind="preference"))
    if any(row.has_rules for row in rows):
        suites.insert(0, Suite(kind="policy"))
    return suites


def _home(target: Target, config: EvalConfig) -> Path:
    label = re.sub(r"[^\w.-]+", "-", target.name).strip("-.")
    if not config.out:
        return target.run.folder if target.run else Path("runs", f"eval-{label}")
    home = Path(config.out, label) if len(config.targets) > 1 else Path(config.out)
    if Run(home).exists() and not (target.run and home.samefile(target.run.folder)):
        raise SparringError(f"{home} holds another run. Choose a new or empty folder.")
    return home
