"""How settings are read and checked, and those that every command shares."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from sparring.errors import SparringError

Dtype = Literal["auto", "float32", "bfloat16"]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Location = Annotated[str, BeforeValidator(lambda at: str(at) if isinstance(at, Path) else at), Field(min_length=1)]
"""A path or a name on the Hugging Face Hub."""

RUN_FOLDER_KEYS = ("format_version", "fingerprints", "trust_remote_code")
"""What is not taken as a setting from a run's config.toml."""


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    if_not_stored: ClassVar[Mapping[str, Any]] = {}
    """What a run that is older than a setting was trained with, where that is not the default."""

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, values: Any) -> Any:
        for name in values if isinstance(values, Mapping) else ():
            if name not in cls.model_fields:
                close = difflib.get_close_matches(name.lower(), cls.model_fields, n=1)
                hint = f"Did you mean '{close[0]}'?" if close else f"Known settings: {', '.join(cls.model_fields)}."
                raise ValueError(f"unknown setting '{name}'. {hint}")
        return values

    @classmethod
    def load(cls, file: str | Path | None = None, /, **overrides: Any) -> Self:
        """The settings in a TOML file, then the overrides that are not None."""
        values = read_toml(Path(file)) if file else {}
        if "format_version" in values:
            values = {**cls.if_not_stored, **{name: values[name] for name in values if name not in RUN_FOLDER_KEYS}}
        values.update({name: value for name, value in overrides.items() if value is not None})
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = (
                ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")])
                for problem in error.errors()
            )
            raise SparringError(f"{file or 'Settings'}: {'; '.join(problems)}") from None


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise SparringError(f"Cannot read {file}: {error}") from None


class Source(Settings):
    """A data file, or a dataset on the Hub."""

    path: Location
    subset: str | None = None
    split: str | None = None
    columns: dict[str, str] = {}
    """A canonical field, and the column that holds it."""


def _as_sources(value: Any) -> Any:
    listed = value if isinstance(value, list | tuple) else [value]
    return [{"path": item} if isinstance(item, str | Path) else item for item in listed]


Sources = Annotated[tuple[Source, ...], BeforeValidator(_as_sources)]


class Runtime(Settings):
    """How models are run."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    dtype: Dtype = "auto"
    token_budget: Count | None = None
    max_tokens: Annotated[Count, Field(ge=16)] = 2048
    load_in_4bit: bool = False
    shard: bool = False
    activation_checkpointing: bool = False
    trust_remote_code: Annotated[bool, Field(exclude=True)] = False
    """Never saved, so that a run folder cannot grant it."""

    @model_validator(mode="after")
    def _runnable(self) -> Self:
        if self.load_in_4bit and self.shard:
            raise ValueError("4-bit weights cannot be sharded. Choose load_in_4bit or shard")
        return self
