"""Named groups of training settings. What a user sets overrides a preset, and a preset its method's defaults."""

from collections.abc import Mapping
from typing import Any, Literal

Preset = Literal["demo", "anchored-dpo", "paper"]

_ROWS_PER_STEP = 4
_SAFEGUARDED: dict[str, Any] = {
    "beta_defender": 0.1,
    "learning_rate": "auto",
    "nll_weight": 1.0,
    "stop_loops": True,
    "prompts_per_round": 16,
    "anchors_per_round": 4,
    "steps_per_round": 4,
    "guard_every": 5,
}
_BALANCED: dict[str, Any] = {
    **_SAFEGUARDED,
    "attacker_style": "extend",
    "attacked_share": 0.25,
    "k": 4,
    "alpha": 0.0,
    "beta_attacker": 0.1,
    "attacker_learning_rate": "auto",
    "faithfulness": 0.7,
}
_EXTENDING = {"attack_tokens": 8}
PRESETS: dict[str, dict[str, Any]] = {
    "demo": {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "data": "starter:train",
        "eval_data": "starter:test",
        "max_held_out": 120,
        "rounds": 12,
        "guard_every": 6,
        "reply_tokens": 32,
        "guard_rows": 32,
    },
    "anchored-dpo": {**_SAFEGUARDED, "method": "dpo"},
    "paper": {
        "method": "apl",
        "model": "mistralai/Mistral-7B-Instruct-v0.3",
        "data": [{"path": "Anthropic/hh-rlhf", "subset": "harmless-base", "split": "train"}],
    },
}


def with_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """The config's own fields hold the defaults of the paper's methods."""
    values = {**PRESETS.get(str(given.get("preset")), {}), **given}
    if values.get("method", "balanced") == "balanced":
        values = _BALANCED | (_EXTENDING if values.get("attacker_style", "extend") == "extend" else {}) | values
    if given.get("full_finetune") and "learning_rate" not in given:
        values["learning_rate"] = 1e-5  # A rate that suits an adapter wrecks whole weights.
    if isinstance(prompts := given.get("prompts_per_round"), int):
        following = {"steps_per_round", "anchors_per_round"} & values.keys() - given.keys()
        values |= dict.fromkeys(following, max(1, prompts // _ROWS_PER_STEP))
    return values
