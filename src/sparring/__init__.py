"""Sparring hardens an open-weight chat model against jailbreaks by Adversarial Preference Learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sparring.api.evaluating import evaluate as evaluate
    from sparring.api.exporting import export as export
    from sparring.api.reward import train_reward_model as train_reward_model
    from sparring.api.scoring import score as score
    from sparring.api.sweeping import sweep as sweep
    from sparring.api.training import dry_run as dry_run
    from sparring.api.training import train as train
    from sparring.config import Config as Config
    from sparring.config import EvalConfig as EvalConfig
    from sparring.config import ExportConfig as ExportConfig
    from sparring.config import RewardConfig as RewardConfig
    from sparring.config import ScoreConfig as ScoreConfig
    from sparring.config import Source as Source
    from sparring.config.sweep import SweepConfig as SweepConfig
    from sparring.errors import OverBudgetError as OverBudgetError
    from sparring.errors import SparringError as SparringError
    from sparring.report import write_report as write_report
    from sparring.results import Evaluation as Evaluation
    from sparring.runs import Run as Run
    from sparring.runs import RunResult as RunResult

# Names load on first use, so that the command starts at once.
_MODULES = {
    "Config": "config",
    "EvalConfig": "config",
    "Evaluation": "results",
    "ExportConfig": "config",
    "OverBudgetError": "errors",
    "RewardConfig": "config",
    "Run": "runs",
    "RunResult": "runs",
    "ScoreConfig": "config",
    "Source": "config",
    "SparringError": "errors",
    "SweepConfig": "config.sweep",
    "dry_run": "api.training",
    "evaluate": "api.evaluating",
    "export": "api.exporting",
    "score": "api.scoring",
    "sweep": "api.sweeping",
    "train": "api.training",
    "train_reward_model": "api.reward",
    "write_report": "report",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sparring' has no attribute {name!r}")
    return getattr(import_module(f"sparring.{_MODULES[name]}"), name)
