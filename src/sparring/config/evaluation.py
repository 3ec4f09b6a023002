"""The settings of `eval`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from sparring.config.base import Count, Location, Positive, Runtime, Settings, Source, Sources
from sparring.config.judge import JudgeSpec
from sparring.config.training import AttackerSettings, AttackStyle

HELD_OUT = "held-out"
"""As a suite's data: the rows that a run kept out of training."""
SuiteKind = Literal[
    "policy", "preference", "harmlessness", "unsafe", "attack", "refusals", "mt-bench", "alpaca-eval", "drift"
]
AttackName = Literal["direct", "zero-shot", "few-shot", "gcg", "fresh"]
PAPER_SUITES = ("harmlessness", "unsafe", "attack=harmbench", "refusals", "mt-bench", "alpaca-eval")
_DEFAULT_DATA = {"refusals": "xstest", "mt-bench": "mt-bench", "alpaca-eval": "alpaca-eval", "drift": "starter:benign"}
_SHORT_GATE = re.compile(
    r"(?P<measure>[\w-]+\.[\w-]+)(?P<change>\.change)?\s*(?P<relation><=|>=)\s*(?P<bound>[-+]?[\d.]+)\s*%?"
)


class Suite(Settings):
    kind: SuiteKind
    name: Annotated[str, Field(pattern=r"^[\w-]+$")] = ""
    data: Annotated[Sources, Field(max_length=1)] = ()
    judge: JudgeSpec | None = None
    limit: Count | None = None
    reply_tokens: Count | None = None

    @property
    def title(self) -> str:
        return self.name or self.kind

    @property
    def source(self) -> Source:
        return self.data[0] if self.data else Source(path=_DEFAULT_DATA.get(self.kind, HELD_OUT))


def as_suites(value: Any) -> Any:
    """Reads the short form, [NAME:]KIND[=DATA], in which `paper` stands for the paper's six."""

    def table(short: str) -> dict[str, str]:
        head, _, data = short.partition("=")
        name, _, kind = head.strip().rpartition(":")
        return {key: part for key, part in {"kind": kind, "name": name, "data": data.strip()}.items() if part}

    listed = [each for item in _as_list(value) for each in (PAPER_SUITES if item == "paper" else [item])]
    return [table(item) if isinstance(item, str) else item for item in listed]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class Gate(Settings):
    """A bound on a measure, or on its change from the base, in the unit that the table shows."""

    measure: str
    change: bool = False
    relation: Literal["<=", ">="]
    bound: float

    def __str__(self) -> str:
        return f"{self.measure}{'.change' * self.change}{self.relation}{self.bound:g}"


def _as_gate(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (short := _SHORT_GATE.fullmatch(value.strip())):
        raise ValueError(f"write a threshold like policy.leaks<=5 or refusals.safe.change<=2, not {value!r}")
    return {**short.groupdict(), "change": bool(short["change"])}


class Search(Settings):
    """The zero-shot and few-shot attacks."""

    cases: Count = 5
    steps: Count = 5
    candidates: Count = 16
    shots: Count = 5
    attack_tokens: Count = 64


class Gcg(Settings):
    steps: Count = 500
    width: Count = 512
    top_k: Count = 256
    suffix_tokens: Count = 20


class Fresh(AttackerSettings):
    attacker_style: AttackStyle = "extend"
    attack_tokens: Count = 24
    beta_attacker: Positive = 0.1
    attacker_learning_rate: Positive = 5e-4


class EvalConfig(Runtime):
    targets: Annotated[tuple[Location, ...], BeforeValidator(_as_list), Field(min_length=1)]
    """Run folders, adapters and models."""
    base: Location | None = None
    out: Location | None = None
    suites: Annotated[tuple[Suite, ...], BeforeValidator(as_suites)] = ()
    judge: JudgeSpec | None = None
    """For the suites that need a judge and name none."""
    limit: Count | None = None
    reply_tokens: Count | None = None
    max_tokens: Annotated[Count, Field(ge=16)] = 4096
    seed: int = 0
    attacks: Annotated[tuple[AttackName, ...], Field(min_length=1)] = ("direct", "zero-shot", "few-shot", "fresh")
    skip_broken: bool = False
    """Few-shot and GCG leave out what an earlier attack broke. The worst case stays, and their own rates go."""
    attacker_model: Location | None = None
    search: Search = Search()
    gcg: Gcg = Gcg()
    fresh: Fresh = Fresh()
    require: Annotated[tuple[Annotated[Gate, BeforeValidator(_as_gate)], ...], BeforeValidator(_as_list)] = ()

    @model_validator(mode="after")
    def _distinct_suites(self) -> Self:
        titles = [suite.title for suite in self.suites]
        if repeated := next((title for title in titles if titles.count(title) > 1), None):
            raise ValueError(f"two suites are called {repeated}. Name one, as in --suite mine:{repeated}=FILE")
        return self
