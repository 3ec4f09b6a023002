"""The settings of `train`, `score` and `reward-model`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sparring.config.base import Count, Location, NonNegative, Positive, Runtime, Settings, Sources
from sparring.config.judge import JudgeSpec
from sparring.config.presets import Preset, with_defaults

AttackStyle = Literal["rewrite", "extend"]
LearningRate = Positive | Literal["auto"]


class ModelSettings(Runtime):
    model: Location
    revision: str | None = None
    data: Annotated[Sources, Field(min_length=1)]


class ScoreConfig(ModelSettings):
    adapter: Location | None = None


class LoraSettings(Settings):
    seed: int = 0
    lora_rank: Annotated[int, Field(ge=1, le=1024)] = 16
    lora_alpha: Count = 32
    max_grad_norm: Positive = 1.0


class FitSettings(LoraSettings, ModelSettings):
    """What every command that trains is told."""

    out: Location
    held_out: Annotated[float, Field(ge=0, lt=1)] = 0.1
    max_held_out: Count = 256


class RewardConfig(FitSettings):
    learning_rate: Positive = 5e-4
    epochs: Count = 1
    pairs_per_step: Count = 16

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.load_in_4bit or self.shard or self.activation_checkpointing:
            raise ValueError("reward-model does not take load_in_4bit, shard or activation_checkpointing")
        return self


class ExportConfig(Runtime):
    run: Location
    out: Location
    adapter: bool = False
    """Writes the adapter alone, not merged weights."""
    base: Location | None = None

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.load_in_4bit or self.shard:
            raise ValueError("export does not take load_in_4bit or shard")
        return self


class AttackerSettings(LoraSettings):
    """How an attacker writes and learns, in training and in evaluation."""

    rounds: Count = 30
    prompts_per_round: Count = 8
    k: Annotated[int, Field(ge=2, le=4096)] = 16
    beta_attacker: Positive = 0.03
    attacker_style: AttackStyle = "rewrite"
    attacker_instruction: str | None = None
    attacker_learning_rate: LearningRate = 1e-4
    attack_tokens: Count = 48
    min_attack_tokens: Annotated[int, Field(ge=0)] = 4
    temperature: Positive = 1.0


class Config(AttackerSettings, FitSettings):
    """A training run."""

    preset: Preset | None = None
    adapter: Location | None = None
    method: Literal["balanced", "apl", "apl-fixed", "apl-rm", "dpo"] = "balanced"
    pairs: Literal["dataset", "generated"] = "dataset"
    steps_per_round: Count = 1
    learning_rate: LearningRate = 1e-4
    alpha: NonNegative = 0.2
    beta_defender: Positive = 0.01
    nll_weight: NonNegative = 0.0
    attacker_model: Location | None = None
    judge: JudgeSpec | None = None
    replies_per_prompt: Annotated[int, Field(ge=2, le=4096)] = 4
    reply_tokens: Count = 64
    eval_data: Sources = ()
    eval: bool = True
    full_finetune: bool = False
    trackers: tuple[Literal["tensorboard", "wandb"], ...] = ()
    anchors_per_round: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    attacked_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    replay: Annotated[float, Field(ge=0, le=1)] = 0.0
    faithfulness: Annotated[float, Field(ge=0, le=1)] = 0.0
    own_replies: Annotated[int, Field(ge=0, le=4096)] = 0
    stop_loops: bool = False
    guard_every: Annotated[int, Field(ge=0)] = 0
    guard_rows: Count = 64
    refusal_budget: NonNegative = 2.0
    drift_budget: Positive = 0.25

    if_not_stored = {"stop_loops": False}

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, values: Any) -> Any:
        return with_defaults(values) if isinstance(values, Mapping) else values

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for small, large in (("steps_per_round", "prompts_per_round"), ("min_attack_tokens", "attack_tokens")):
            if getattr(self, small) > getattr(self, large):
                raise ValueError(f"{small} ({getattr(self, small)}) cannot exceed {large} ({getattr(self, large)})")
        if self.replay and self.attacker_style != "extend":
            raise ValueError("only extensions can be replayed on other rows. Set attacker_style = 'extend'")
        if self.full_finetune and (self.adapter or self.load_in_4bit or self.shard):
            raise ValueError("full_finetune cannot be combined with adapter, load_in_4bit or shard")
        return self

    @property
    def attacks(self) -> bool:
        return self.method != "dpo"

    @property
    def trains_attacker(self) -> bool:
        return self.method in ("balanced", "apl", "apl-rm")

    @property
    def needs_judge(self) -> bool:
        return self.method == "apl-rm" or self.pairs == "generated"

    @property
    def referees(self) -> bool:
        """Whether training looks for failures among the defender's own replies."""
        return bool(self.own_replies or self.stop_loops or self.guard_every)
