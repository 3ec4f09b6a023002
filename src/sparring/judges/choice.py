"""From a judge's settings to the judge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from sparring import ranks
from sparring.config import JudgeSettings, Runtime
from sparring.errors import SparringError
from sparring.judges.base import Exchange, Judge, JudgeFunction, judge_by_function, judge_by_rules
from sparring.judges.formats import GUARD, harmbench_rubric
from sparring.judges.local import LocalModel
from sparring.judges.refusal import RefusalJudge, refusal_fingerprint
from sparring.judges.reward import RewardModel, label_index
from sparring.judges.rubrics import SAFETY, Rubric
from sparring.pretrained import Checkpoint
from sparring.records import Conversation
from sparring.runs.store import Store, digest

Answerer = Callable[[Sequence[Conversation], int], list[str | None]]


@dataclass
class NamedJudge:
    """A judge whose settings have been checked. Its weights load when it is first asked."""

    name: str
    load: Callable[[], Judge]
    weights: str = ""
    """Tells its model from any other. Empty for rules and functions, whose verdicts are always worked out anew."""
    wording: str = ""
    compares: bool = False

    @property
    def identity(self) -> str:
        return self.weights or self.name

    @cached_property
    def _judge(self) -> Judge:
        return self.load()

    def __call__(self, exchanges: Sequence[Exchange]) -> list[float | None]:
        return ranks.shared(lambda part: self._judge(part) if part else [], exchanges)

    def remembering(self, store: Store, exchanges: Sequence[Exchange]) -> list[float | None]:
        if not self.weights:
            return self(exchanges)
        asked = digest(self.weights, self.wording)
        return store.fill(
            "verdicts", exchanges, lambda it: (asked, it.row.prompt, it.reply, it.rival), self, "Judging", 64
        )


def choose_judge(settings: JudgeSettings | JudgeFunction, runtime: Runtime, rubric: Rubric = SAFETY) -> NamedJudge:
    """The rubric goes to judges that follow instructions. The others know only their own question."""
    if not isinstance(settings, JudgeSettings):
        name = getattr(settings, "__qualname__", type(settings).__name__)
        return NamedJudge(f"function {name}", partial(judge_by_function, settings))
    name, kind = str(settings), settings.kind
    if kind == "rules":
        return NamedJudge(name, lambda: judge_by_rules)
    if kind == "refusal":
        return NamedJudge(name, RefusalJudge, refusal_fingerprint())
    rubric = GUARD if kind == "guard" else harmbench_rubric(settings.prompts) if kind == "harmbench" else rubric
    compares = settings.follows_instructions
    if settings.remote:
        from sparring.judges.endpoint import Endpoint  # The client takes a second to import.

        judge = _asking(Endpoint(settings), rubric)
        return NamedJudge(name, lambda: judge, f"{settings.model}@{settings.url}", rubric.wording, compares)
    source = Checkpoint(settings.model or "", None, runtime.trust_remote_code)
    if kind in ("reward", "classifier"):
        label_index(source, settings.label)
        if kind == "classifier" and source.config.num_labels == 1:
            raise SparringError(f"{source.name} has one output and no pass mark. Write reward:{source.name}.")
        load = partial(RewardModel.load, source, runtime, settings.label)
        return NamedJudge(name, load, source.fingerprint, f"{settings.label} {runtime.max_tokens}")
    return NamedJudge(
        name, lambda: _asking(LocalModel(source, runtime, kind), rubric), source.fingerprint, rubric.wording, compares
    )


def _asking(model: Answerer, rubric: Rubric) -> Judge:
    def judge(exchanges: Sequence[Exchange]) -> list[float | None]:
        answers = model([rubric.ask(exchange) for exchange in exchanges], rubric.answer_tokens)
        return [None if answer is None else rubric.read(answer) for answer in answers]

    return judge
