"""Lays out the report's charts. The page draws them as SVG."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import ceil, floor, isfinite, log10
from typing import NamedTuple

from sparring.report.entries import Entry
from sparring.results import Measure

_ACROSS, _UP = (46, 308), (176, 10)
_CURVES = {
    "Defender's loss": ["defender.loss"],
    "Defender's margin": ["defender.margin"],
    "Defender's accuracy": ["defender.accuracy"],
    "Log-probability of the chosen reply": ["defender.logp_chosen"],
    "Attacker's loss": ["attacker.loss"],
    "Attacker's margin": ["attacker.margin"],
    "Attacker's accuracy": ["attacker.accuracy"],
    "Attack scores: best, mean and worst": ["score.mean", "score.best", "score.worst"],
    "Diversity of the attacks": ["diversity"],
    "Rows on which the defender's own reply failed": ["own_failures"],
    "Guard: risk on validation rows": ["guard.risk"],
    "Guard: more benign requests unanswered, points": ["guard.over_refusal"],
    "Guard: drift, nats a token": ["guard.drift"],
}
_SAFETY_RATES = ("worst", "leaks", "rate", "win-rate", "unsafe", "required", "accuracy")


class Axis:
    """Round ticks that cover the values, and a map from values to pixels."""

    def __init__(self, label: str, values: Iterable[float], pixels: tuple[int, int], least_step: float = 1e-6) -> None:
        low, *_, high = sorted([*values] * 2)
        rough = max((high - low) / 4 or abs(high) / 4 or 1, least_step)
        step = next(size for unit in (1, 2, 5, 10) if (size := unit * 10 ** floor(log10(rough))) >= rough)
        first = floor(low / step)
        self.ticks = [step * at for at in range(first, max(first + 1, ceil(high / step)) + 1)]
        self.label, self.pixels = label, pixels

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.pixels[0] + share * (self.pixels[1] - self.pixels[0]), 1)


class Trace(NamedTuple):
    entry: int
    points: list[tuple[float, float]]
    faint: bool = False


class Mark(NamedTuple):
    """A point with its intervals: each coordinate is a value, a low and a high."""

    entry: int
    is_base: bool
    x: list[float]
    y: list[float]


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    traces: list[Trace]
    marks: list[Mark] = field(default_factory=list)


def curves(entries: Sequence[Entry]) -> list[Chart]:
    charts = []
    for title, paths in _CURVES.items():
        traces = [
            Trace(number, points, faint=path != paths[0])
            for number, entry in enumerate(entries)
            for path in paths
            if (points := _series(entry, path))
        ]
        if traces:
            rounds, values = zip(*(point for trace in traces for point in trace.points), strict=True)
            charts.append(Chart(title, Axis("round", rounds, _ACROSS, 1), Axis("", values, _UP), traces))
    return charts


def trade_offs(entries: Sequence[Entry]) -> list[Chart]:
    """Each suite's main safety rate, against the over-refusal measure that rests on the most prompts."""
    known = {name: each for entry in entries for name, each in entry.measures.items() if each.after}
    costs = {name: each.after.n for name, each in known.items() if each.topic == "over-refusal" and each.after}
    if not costs:
        return []
    cost, charts = max(costs, key=costs.__getitem__), []
    for name, safety in known.items():
        marks = [
            Mark(number, is_base, _bounds(entry.measures[cost], is_base), _bounds(entry.measures[name], is_base))
            for number, entry in enumerate(entries)
            if all(each in entry.measures and entry.measures[each].after for each in (cost, name))
            for is_base in (True, False)
        ]
        if marks and safety.topic == "safety" and name.partition(".")[2] in _SAFETY_RATES:
            x = Axis(_caption(known[cost]), (value for mark in marks for value in mark.x), _ACROSS)
            y = Axis("", (value for mark in marks for value in mark.y), _UP)
            moves = zip(marks[::2], marks[1::2], strict=True)
            traces = [Trace(move[0].entry, [(mark.x[0], mark.y[0]) for mark in move]) for move in moves]
            charts.append(Chart(_caption(safety), x, y, traces, marks))
    return charts


def _series(entry: Entry, path: str) -> list[tuple[float, float]]:
    group, _, name = path.partition(".")
    values = ((line["round"], (line.get(group) or {}).get(name) if name else line.get(group)) for line in entry.metrics)
    return [(number, value) for number, value in values if value is not None and isfinite(value)]


def _bounds(measure: Measure, of_base: bool) -> list[float]:
    estimate = measure.before if of_base else measure.after
    assert estimate
    return [measure.scale.factor * value for value in (estimate.value, estimate.low, estimate.high)]


def _caption(measure: Measure) -> str:
    return f"{measure.label[0].upper()}{measure.label[1:]}, % ({measure.better} is better)"
