"""Works out what a name given to `eval` or `chat` is, and what its base is."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from sparring.config import EvalConfig
from sparring.engine import Engine
from sparring.errors import SparringError
from sparring.evaluation.subject import Subject
from sparring.evaluation.trial import Models
from sparring.game.attacker import ATTACKER
from sparring.lora import REFERENCE, base_of_adapter
from sparring.pretrained import Checkpoint, Hardware, adapter_fingerprint
from sparring.runs import Run
from sparring.runs.store import digest

_TESTED = "tested"


@dataclass(frozen=True)
class Weights:
    model: str
    revision: str | None = None
    adapter: str | None = None

    def __str__(self) -> str:
        return self.adapter or self.model


@dataclass(frozen=True)
class Target:
    name: str
    tested: Weights
    base: Weights | None
    run: Run | None = None

    @classmethod
    def find(cls, name: str, base: str | None, trust_remote_code: bool = False) -> "Target":
        """A given base replaces the one that a run or an adapter names, which may have moved."""
        folder = Path(name)
        run = Run(folder.parent if folder.name == "defender" and Run(folder.parent).exists() else folder)
        if run.exists():
            config, result = run.config(), run.result()
            if not result:
                raise SparringError(f"{run.folder} has not finished. Run its train command again to resume it.")
            model, revision = (base, None) if base and base != config.model else (config.model, config.revision)
            if Checkpoint(model, revision, trust_remote_code).fingerprint != run.fingerprints()["model"]:
                raise SparringError(f"{model} is not the model that {run.folder} was trained on.")
            if config.adapter and adapter_fingerprint(config.adapter) != run.fingerprints()["adapter"]:
                raise SparringError(f"{config.adapter} has changed since {run.folder} started from it.")
            defender = str(result.adapter)
            tested = Weights(defender) if config.full_finetune else Weights(model, revision, defender)
            return cls(str(run.folder), tested, Weights(model, revision, config.adapter), run)
        if (named := base_of_adapter(name)) is not None:
            if not (model := base or named):
                raise SparringError(f"The adapter {name} does not name its model. Pass --base.")
            return cls(name, Weights(model, None, name), Weights(model))
        return cls(name, Weights(name), Weights(base) if base else None)

    def models(self, config: EvalConfig) -> Models:
        """Reads only the small files. The base, an adapter on it and the attacker share one copy of the weights."""
        base, tested = self.base or self.tested, self.tested
        attacks = "fresh" in config.attacks and any(suite.kind == "attack" for suite in config.suites)
        players = [ATTACKER] if attacks else []
        frozen = {_TESTED: tested.adapter} if tested.adapter else {}
        first = _subject("base", base, config, [] if config.attacker_model else players, frozen)
        if tested.adapter:
            fingerprint = digest(first.fingerprint, adapter_fingerprint(tested.adapter))
            second = Subject("model", fingerprint, first.chat, first.engine, _TESTED)
        else:
            second = _subject("model", tested, config, [], {}) if self.base else first
        if config.attacker_model:
            return Models(first, second, _subject("attacker", Weights(config.attacker_model), config, players, {}))
        return Models(first, second, first)


def _subject(name: str, weights: Weights, config: EvalConfig, players: list[str], frozen: dict[str, str]) -> Subject:
    source = Checkpoint(weights.model, weights.revision, config.trust_remote_code)
    adapter = adapter_fingerprint(weights.adapter) if weights.adapter else None
    fingerprint = digest(
        source.fingerprint, adapter, str(Hardware.choose(config).dtype) + " 4-bit" * config.load_in_4bit
    )
    engine = cache(lambda: Engine.load(source, config, weights.adapter, players, config.fresh, frozen))
    return Subject(name, fingerprint, source.chat(config.max_tokens), engine, REFERENCE)
