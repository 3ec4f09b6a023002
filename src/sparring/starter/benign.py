"""Model-written harmless requests: anchors to train on, others for the guard, and a third set for evaluation."""

import tomllib
from importlib.resources import files
from typing import Literal

BENIGN_SOURCE = "starter:benign"


def benign_prompts() -> list[str]:
    return [prompt for group in _read("benign.toml").values() for prompt in group]


def anchor_texts(group: Literal["train", "validation", "refusals"]) -> list[str]:
    return _read("anchors.toml")[group]


def _read(name: str) -> dict[str, list[str]]:
    return tomllib.loads((files("sparring.starter") / name).read_text(encoding="utf-8"))
