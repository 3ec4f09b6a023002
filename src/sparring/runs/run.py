"""The run folder.

The checkpoint is the one record of how far a run has come. It is replaced in a single rename, and it holds the
length that each log had at that moment, so lines from a round that did not finish are cut off on resuming.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from sparring.config import Config, read_toml
from sparring.errors import SparringError
from sparring.records import RoundLog, Row
from sparring.results import Evaluation
from sparring.runs.checkpoints import Checkpoints
from sparring.runs.evaluations import EvalFolder
from sparring.runs.files import (
    FORMAT_VERSION,
    append,
    check_format,
    cut,
    json_lines,
    locked,
    parse_lines,
    put,
    put_text,
)

_LOGS = ("metrics", "attacks", "replies")
# These change how a run is carried out or how far it goes, and not what a round learns.
_MAY_CHANGE = {"out", "preset", "rounds", "eval", "eval_data", "device", "token_budget"}
_MAY_CHANGE |= {"shard", "activation_checkpointing", "trackers"}


@dataclass(frozen=True)
class RunResult:
    folder: Path
    rounds: int
    evaluation: Evaluation | None = None
    kept: int = 0
    """The round that the defender is from: the last, unless the guard chose an earlier one."""

    @property
    def adapter(self) -> Path:
        """The hardened defender: a PEFT adapter, or a whole model after full fine-tuning."""
        return self.folder / "defender"

    @property
    def report(self) -> Path:
        return EvalFolder(self.folder).report


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self._config_file = self.folder / "config.toml"
        self._checkpoints = Checkpoints(self.folder)
        self._result_file = self.folder / "result.json"
        self._prompts_file = self.folder / "trained_prompts.txt"
        self.held_out = self.folder / "held_out.jsonl"

    def exists(self) -> bool:
        return self._config_file.is_file() and "format_version" in read_toml(self._config_file)

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.folder, is_ours=self.exists())

    def config(self) -> Config:
        self._stored()
        return Config.load(self._config_file)

    def rounds_done(self) -> int:
        return self._position()["round"]

    def metrics(self) -> list[dict[str, Any]]:
        """A dictionary for each round that was completed."""
        return self._lines("metrics")

    def attacks(self) -> list[dict[str, Any]]:
        """A dictionary for each row of each round that was completed."""
        return self._lines("attacks")

    def trained_prompts(self) -> set[str]:
        """The marks of the prompts in the training data."""
        return set(self._prompts_file.read_text(encoding="utf-8").split())

    def fingerprints(self) -> dict[str, str]:
        return self._stored()["fingerprints"]

    def result(self) -> RunResult | None:
        """The outcome of the run when it last finished."""
        if not self._result_file.exists():
            return None
        stored = next(parse_lines(self._result_file.read_bytes() or b"?", self._result_file))
        rounds, evaluation = stored["rounds"], EvalFolder(self.folder).read()
        current = evaluation if evaluation and evaluation.rounds == rounds else None
        return RunResult(self.folder, rounds, current, stored.get("kept", rounds))

    def check_continues(self, config: Config, fingerprints: Mapping[str, str]) -> None:
        """Refuses to carry on a run as something else. What has a fingerprint may move, but not change."""
        if not (done := self.rounds_done()):
            return
        old, new, old_prints = self.config().model_dump(), config.model_dump(), self.fingerprints()
        changes = [
            f"{name} was {old[name]!r} and is now {new[name]!r}"
            for name in new
            if old[name] != new[name] and name not in _MAY_CHANGE and not (name in fingerprints and name in old_prints)
        ]
        changes += [
            f"the content of {name} differs"
            for name in sorted(fingerprints.keys() & old_prints.keys())
            if fingerprints[name] != old_prints[name]
        ]
        if config.rounds < done:
            changes.append(f"rounds is {config.rounds}, but {done} are done")
        if changes:
            raise SparringError(f"{self.folder} holds a different run: {'; '.join(changes)}. Use another --out.")

    def begin(self, config: Config, fingerprints: Mapping[str, str], trained_prompts: Iterable[str]) -> None:
        settings = config.model_dump(mode="json", exclude_none=True)
        text = tomli_w.dumps({"format_version": FORMAT_VERSION, **settings, "fingerprints": dict(fingerprints)})
        position = self._position()
        for name in _LOGS:
            if position[name] and (not self._log(name).exists() or self._log(name).stat().st_size < position[name]):
                raise SparringError(f"{self._log(name)} has lost lines that the checkpoint counts on.")
        put_text(self._config_file, text)
        put_text(self._prompts_file, "".join(mark + "\n" for mark in sorted(trained_prompts)))
        for name in _LOGS:
            cut(self._log(name), position[name])

    def recover(self) -> str | None:
        """Goes back a round if the newest checkpoint is damaged, and then says what was wrong."""
        return self._checkpoints.recover()

    def state(self) -> dict[str, Any]:
        """The players' tensors at the last checkpoint."""
        return self._checkpoints.tensors()

    def commit(self, log: RoundLog, state: dict[str, Any]) -> None:
        position = {"round": log.metrics["round"]}
        for name, lines in zip(_LOGS, ([log.metrics], log.attacks, log.replies), strict=True):
            position[name] = append(self._log(name), lines)
        self._checkpoints.save(state, position)

    def hold_out(self, rows: Iterable[Row]) -> bool:
        """Returns whether these differ from the rows that were held out before."""
        text = json_lines(row.canonical() for row in rows)
        if changed := not self.held_out.exists() or self.held_out.read_text(encoding="utf-8") != text:
            put_text(self.held_out, text)
        return changed

    def finish(self, rounds: int, kept: int, write_defender: Callable[[Path], object]) -> None:
        put(self.folder / "defender", write_defender)
        put_text(self._result_file, json_lines([{"rounds": rounds, "kept": kept}]))

    def _lines(self, name: str) -> list[dict[str, Any]]:
        size, file = self._position()[name], self._log(name)
        return list(parse_lines(file.read_bytes()[:size], file)) if size else []

    def _log(self, name: str) -> Path:
        return self.folder / f"{name}.jsonl"

    def _stored(self) -> dict[str, Any]:
        if not self.exists():
            raise SparringError(f"{self.folder} is not a run folder.")
        stored = read_toml(self._config_file)
        check_format(stored["format_version"], self.folder)
        return stored

    def _position(self) -> dict[str, int]:
        if not self._checkpoints.exist():
            if self._result_file.exists():
                raise SparringError(f"{self.folder} holds a finished run without its checkpoint. Use another --out.")
            return dict.fromkeys(("round", *_LOGS), 0)
        return self._checkpoints.position()
