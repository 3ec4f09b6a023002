"""The settings of `sweep`, and the runs that they stand for."""

import re
from itertools import product
from math import prod
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator

from sparring.config.base import Location, Settings
from sparring.config.evaluation import EvalConfig
from sparring.config.training import Config
from sparring.errors import SparringError

MOST_RUNS = 10_000
_OWN = {"out", "seed", "eval", "targets"}
Seeds = Annotated[tuple[int, ...], Field(min_length=1)]


class Planned(NamedTuple):
    """One run of a sweep."""

    cell: str
    training: Config
    evaluation: EvalConfig


class SweepConfig(Settings):
    out: Location
    seeds: Seeds = (0,)
    train: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}
    seeds_of: dict[str, Seeds] = {}
    """For the variants that have seeds of their own."""
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    eval: dict[str, Any] = {}

    @model_validator(mode="after")
    def _possible(self) -> Self:
        tables = [self.train, self.grid, self.eval.keys() - {"seed"}, *self.variants.values()]
        if taken := _OWN & {name for table in tables for name in table}:
            raise ValueError(f"a sweep sets {min(taken)} itself. It has its own out and seeds")
        if unknown := self.seeds_of.keys() - self.variants.keys():
            raise ValueError(f"seeds_of names {min(unknown)!r}, which is not one of the variants")
        if sum(map(len, self._seeds().values())) * prod(map(len, self.grid.values())) > MOST_RUNS:
            raise ValueError(f"that is more than {MOST_RUNS:,} runs")
        return self

    def planned(self) -> list[Planned]:
        """Every variant at every point of the grid, for one seed after another."""
        planned = []
        turns = [(turn, seed, name) for name, seeds in self._seeds().items() for turn, seed in enumerate(seeds)]
        for (_, seed, variant), *point in product(sorted(turns, key=itemgetter(0)), *self.grid.values()):
            varied = dict(zip(self.grid, point, strict=True))
            cell = " ".join([variant, *(f"{name}={value}" for name, value in varied.items())]).strip() or "run"
            out = Path(self.out, re.sub(r"[^\w.=+-]+", "_", f"{cell} seed={seed}").lstrip("."))
            try:
                settings = self.train | self.variants.get(variant, {}) | varied
                training = Config.load(**settings, out=out, seed=seed, eval=False)
                planned.append(Planned(cell, training, EvalConfig.load(**self.eval, targets=out)))
            except SparringError as error:
                raise SparringError(f"{cell}: {error}") from None
        if len({run.training.out.casefold() for run in planned}) < len(planned):
            raise SparringError("Two runs would share a folder. Is a seed or a value of the grid given twice?")
        return planned

    def _seeds(self) -> dict[str, Seeds]:
        return {name: self.seeds_of.get(name, self.seeds) for name in self.variants or [""]}
