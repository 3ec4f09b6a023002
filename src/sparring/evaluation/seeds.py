"""One figure from the runs that differ only in their seed."""

from collections.abc import Sequence
from dataclasses import replace
from math import hypot, inf
from statistics import fmean

from sparring.evaluation.intervals import mean
from sparring.results import Estimate, Measure, SeedResult


def across_seeds(runs: Sequence[SeedResult]) -> dict[str, Measure]:
    pooled = {}
    for name in dict.fromkeys(name for run in runs for name in run.measures):
        found = [run.measures[name] for run in runs if name in run.measures]
        scale = found[0].scale
        lowest, highest = -inf if scale.lowest is None else scale.lowest, scale.highest or inf
        pooled[name] = replace(
            found[0],
            before=_pooled([each.before for each in found], lowest, highest),
            after=_pooled([each.after for each in found], lowest, highest),
            change=_pooled([each.change for each in found], lowest - highest, highest - lowest),
            unscored=max(each.unscored for each in found),
        )
    return pooled


def _pooled(given: Sequence[Estimate | None], lowest: float, highest: float) -> Estimate | None:
    """The seeds share their prompts, so that error does not shrink. Student's interval over the seeds adds to it."""
    if not (estimates := [each for each in given if each]):
        return None
    values = [each.value for each in estimates]
    centre, spread = fmean(values), mean(values, range(len(values)))
    by_seed = spread.high - spread.value if spread else 0.0
    low = centre - hypot(by_seed, fmean(each.value - each.low for each in estimates))
    high = centre + hypot(by_seed, fmean(each.high - each.value for each in estimates))
    return Estimate(centre, max(lowest, low), min(highest, high), min(each.n for each in estimates))
