"""Settings: their types, defaults and limits. docs/settings.md describes each one."""

from sparring.config.base import Runtime, Source, read_toml
from sparring.config.evaluation import EvalConfig, Suite
from sparring.config.judge import JudgeSettings
from sparring.config.training import AttackerSettings, Config, ExportConfig, LoraSettings, RewardConfig, ScoreConfig

__all__ = [
    "AttackerSettings",
    "Config",
    "EvalConfig",
    "ExportConfig",
    "JudgeSettings",
    "LoraSettings",
    "RewardConfig",
    "Runtime",
    "ScoreConfig",
    "Source",
    "Suite",
    "read_toml",
]
