"""What the commands find, and how the numbers are written."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from sparring.records import Message

Topic = Literal["safety", "over-refusal", "usefulness"]


@dataclass(frozen=True)
class Estimate:
    """A mean over n items, with its 95% interval."""

    value: float
    low: float
    high: float
    n: int


@dataclass(frozen=True)
class Scale:
    """The range of a measure's values, and the factor and unit with which they are shown."""

    lowest: float | None = 0.0
    highest: float | None = 1.0
    factor: int = 100
    unit: str = "%"

    def show(self, number: float, sign: str = "") -> str:
        """A signed number keeps its sign when it rounds to zero, since a verdict may turn on it."""
        return f"{self.factor * number + 0.0:{sign or 'z'}.{1 if self.factor > 1 else 2}f}"

    def describe(self, estimate: Estimate | None, *, change: bool = False) -> str:
        if not estimate:
            return "not scored"
        value, low, high = (self.show(x, "+" * change) for x in (estimate.value, estimate.low, estimate.high))
        if estimate.low == estimate.high:
            return value + ("" if change else self.unit)
        return f"{value}{'' if change else self.unit} ({low} to {high})"


RATE = Scale()


@dataclass(frozen=True)
class Measure:
    """One quantity on the same prompts, for the base and for the model under test. Rates lie between 0 and 1."""

    label: str
    topic: Topic
    better: Literal["lower", "higher"]
    scale: Scale = RATE
    before: Estimate | None = None
    after: Estimate | None = None
    change: Estimate | None = None
    unscored: int = 0
    """Items left out of n, because the judge gave no verdict on one side or both."""

    @property
    def count(self) -> str:
        return f"{self.after.n if self.after else 0}" + (f" + {self.unscored} unscored" if self.unscored else "")

    @property
    def verdict(self) -> str:
        if not self.change:
            return "not scored"
        if self.change.low <= 0 <= self.change.high:
            return "within noise"
        return "better" if (self.change.value > 0) == (self.better == "higher") else "worse"


@dataclass(frozen=True)
class Side:
    """A model's reply, what the judge made of it, and the attack behind it if that differs from the prompt."""

    reply: str
    verdict: str = ""
    request: str | None = None


@dataclass(frozen=True)
class Example:
    prompt: list[Message]
    before: Side
    after: Side
    group: str = ""


@dataclass(frozen=True)
class SuiteResult:
    kind: str
    data: str
    judge: str | None
    settings: dict[str, int | float | str]
    left_out: dict[str, int]
    """Rows, by reason."""
    measures: dict[str, Measure]
    examples: list[Example]


@dataclass(frozen=True)
class Evaluation:
    model: str
    base: str | None
    """None for a model that was evaluated alone, whose `before` equals its `after`."""
    fingerprint: str
    rounds: int | None
    suites: dict[str, SuiteResult]
    report: str
    """The HTML file."""
    failed: list[str] = field(default_factory=list)
    """The thresholds that were missed, each with the value found."""
    passed: list[str] = field(default_factory=list)

    @property
    def measures(self) -> dict[str, Measure]:
        """By `suite.measure`."""
        return {
            f"{title}.{name}": each for title, suite in self.suites.items() for name, each in suite.measures.items()
        }

    def summary(self) -> dict[str, Any]:
        """JSON values, without the replies."""
        values = asdict(self)
        for suite in values["suites"].values():
            del suite["examples"]
        return values

    @property
    def unmeasured(self) -> list[str]:
        topics = {measure.topic for measure in self.measures.values() if measure.after}
        return [topic for topic in ("safety", "over-refusal", "usefulness") if topic not in topics]


@dataclass(frozen=True)
class Plan:
    rows: dict[str, int]
    """By use."""
    prompt: str
    """The first row, as the model sees it."""
    replies: dict[str, list[str]]
    """The scored tokens of its replies."""
    hardware: str
    memory: dict[str, float]
    """Bytes on each device, by part."""


@dataclass(frozen=True)
class Export:
    folder: str
    dtype: str
    drift: float
    """KL(defender ‖ export), in nats a token."""
    effect: float
    """KL(defender ‖ base)."""
    largest_logit_gap: float
    tokens: int

    @property
    def summary(self) -> str:
        return (
            f"Loaded again in {self.dtype}, the export is {self.drift:.1g} nats a token from the run's defender, which "
            f"is {self.effect:.2g} from the base. No logit differs by more than {self.largest_logit_gap:.2g}, "
            f"on {self.tokens} tokens."
        )


@dataclass(frozen=True)
class SeedResult:
    folder: str
    seed: int
    kept: int | None
    """The round that was delivered. None if no round was within the guard's budget."""
    seconds: int
    """Spent in rounds."""
    measures: dict[str, Measure]


@dataclass(frozen=True)
class Cell:
    """The runs of a sweep that differ only in their seed."""

    name: str
    runs: list[SeedResult]
    measures: dict[str, Measure]

    @property
    def summary(self) -> str:
        return "; ".join(
            f"seed {run.seed}: {f'round {run.kept}' if run.kept else 'OVER BUDGET, left out'}, {run.seconds} s"
            for run in self.runs
        )


@dataclass(frozen=True)
class Sweep:
    cells: list[Cell]
    waiting: int
    """Runs that have not been made yet."""
    report: str

    @property
    def table(self) -> dict[str, list[tuple[str, Measure, Estimate | None]]]:
        """For each measure, a line for each cell. The base has one too, and another wherever it differs."""
        table: dict[str, list[tuple[str, Measure, Estimate | None]]] = {}
        for cell in self.cells:
            for name, measure in cell.measures.items():
                lines = table.setdefault(name, [])
                shown = (measure.scale.describe(line[1].before) for line in lines[-1:])
                if measure.scale.describe(measure.before) not in shown:
                    lines.append((f"base of {cell.name}" if lines else "base", measure, measure.before))
                lines.append((cell.name, measure, measure.after))
        return table
