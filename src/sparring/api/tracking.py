"""Sends each round's metrics to TensorBoard or Weights & Biases. They get numbers, and no prompt or reply."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.tracking import TensorBoardTracker, WandBTracker

from sparring import ranks
from sparring.config import Config
from sparring.errors import SparringError
from sparring.runs.store import digest


@contextmanager
def tracking(config: Config) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    trackers: list[Any] = []

    def log(metrics: Mapping[str, Any]) -> None:
        for tracker in trackers:
            tracker.log(dict(_numbers(metrics)), step=metrics["round"])

    @ranks.once
    def start(stack: ExitStack) -> None:
        for name in dict.fromkeys(config.trackers):
            trackers.append(_started(name, config))
            stack.callback(trackers[-1].finish)

    with ExitStack() as stack:
        start(stack)
        yield log


def _started(name: str, config: Config) -> Any:
    if name == "tensorboard":
        tracker = TensorBoardTracker("tensorboard", config.out)
    else:
        # The id stays the same when a run resumes. The console would upload the attacks that progress shows.
        identity = digest(str(Path(config.out).resolve()), Path(config.out, ".lock").stat().st_ino)
        options = {"name": Path(config.out).name, "id": identity, "resume": "allow", "settings": {"console": "off"}}
        tracker = WandBTracker("sparring", dir=config.out, **options)
    PartialState()  # The trackers' logging insists on it.
    try:
        tracker.start()
    except Exception as error:  # Each service has errors of its own.
        raise SparringError(f"Cannot start {name}: {error}") from None
    return tracker


def _numbers(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif value is not None:
            yield prefix + name, float(value)
