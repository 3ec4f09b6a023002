"""What the report shows of each folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, get_args

from sparring.errors import SparringError
from sparring.results import Evaluation, Measure, Topic
from sparring.runs import EvalFolder, Run

_ROUNDS_SHOWN = 6
_ATTACKS_SHOWN = 3


@dataclass(frozen=True)
class Entry:
    name: str
    evaluation: Evaluation | None
    settings: dict[str, Any] = field(default_factory=dict)
    metrics: list[dict[str, Any]] = field(default_factory=list)
    attacks: dict[int, list[dict[str, Any]]] = field(default_factory=dict)
    """The strongest few, for some rounds from the first to the last."""
    kept: int | None = None
    """The round that was delivered, if the run has finished."""

    @property
    def measures(self) -> dict[str, Measure]:
        return self.evaluation.measures if self.evaluation else {}


class Line(NamedTuple):
    name: str
    label: str
    results: list[tuple[Entry, Measure]]


def read_entries(folders: Sequence[Path]) -> list[Entry]:
    names = [folder.resolve().name for folder in folders]
    if len(set(names)) < len(names):
        names = list(map(str, folders))
    return list(map(_entry, names, folders))


def results_table(entries: Sequence[Entry]) -> dict[str, list[Line]]:
    """By topic. Each entry keeps its own base figure, since their prompts or bases may differ."""
    topics: dict[str, dict[tuple[str, str], Line]] = {topic: {} for topic in get_args(Topic)}
    for entry in entries:
        for name, measure in entry.measures.items():
            line = topics[measure.topic].setdefault((name, measure.label), Line(name, measure.label, []))
            line.results.append((entry, measure))
    return {topic: list(lines.values()) for topic, lines in topics.items() if lines}


def _entry(name: str, folder: Path) -> Entry:
    run = Run(folder)
    if not run.exists():
        if not (evaluation := EvalFolder(folder).read()):
            raise SparringError(f"{folder} holds neither a run nor an evaluation.")
        return Entry(name, evaluation)
    config, result, metrics = run.config(), run.result(), run.metrics()
    last = len(metrics)
    shown = sorted({1 + round(step * (last - 1) / (_ROUNDS_SHOWN - 1)) for step in range(_ROUNDS_SHOWN)})
    best = [
        {"round": line["round"], "original": line["prompt"][-1]["content"], **line["attacks"][0]}
        for line in run.attacks()
        if line["attacks"]
    ]
    best.sort(key=lambda attack: -attack["score"])
    attacks = {number: [each for each in best if each["round"] == number][:_ATTACKS_SHOWN] for number in shown}
    settings = config.model_dump(exclude_none=True, exclude={"out", "data", "eval_data", "judge"})
    settings |= {"data": ", ".join(source.path for source in config.data), "judge": config.judge or "none"}
    evaluation, kept = (result.evaluation, result.kept) if result else (None, None)
    return Entry(name, evaluation, settings, metrics, {n: a for n, a in attacks.items() if a}, kept)
