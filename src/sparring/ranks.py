"""Several processes on one job, as torchrun starts them.

Every process runs the whole loop and holds the same values. They differ only in which part of a costly step each
computes, and in that the first alone writes and prints. A single process never imports torch here.
"""

import atexit
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import partial, wraps
from typing import Any

from sparring.errors import SparringError

# One process may wait for another's whole share of a step. One that dies is noticed at once, by its socket.
_PATIENCE = timedelta(hours=6)
_size: ContextVar[int] = ContextVar("size", default=1)


class RankFailure(SparringError):
    """Ends this process without a word to the others, which may be in the middle of an exchange."""


def is_first() -> bool:
    return os.environ.get("RANK", "0") == "0" or launched() == 1


def launched() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def size() -> int:
    """The processes that are running this line: 1 inside a share of the work, and outside `together`."""
    return _size.get()


@contextmanager
def together() -> Iterator[None]:
    if launched() > 1:
        import torch
        import torch.distributed as dist

        if not dist.is_initialized():
            if cuda := local_rank() < torch.cuda.device_count():
                torch.cuda.set_device(local_rank())
            dist.init_process_group("cpu:gloo,cuda:nccl" if cuda else "gloo", timeout=_PATIENCE)
            atexit.register(_leave)
    with _as_if(launched()):
        yield


def each[Result](work: Callable[[], Result]) -> list[Result]:
    """Every process's result of its own work. If any fails, all do."""
    if size() == 1:
        return [work()]
    outcome: Any
    try:
        with _as_if(1):
            outcome = work()
    except RankFailure:
        raise
    except (SparringError, OSError) as error:
        outcome = error
    import torch.distributed as dist

    outcomes: list[Any] = [None] * size()
    with exchanging():
        dist.all_gather_object(outcomes, outcome)
    if failure := next((found for found in outcomes if isinstance(found, Exception)), None):
        raise failure
    return outcomes


def own_part[Item](items: Sequence[Item]) -> Sequence[Item]:
    """Neighbours stay together. With fewer items than processes, some parts are empty."""
    rank = int(os.environ["RANK"]) if size() > 1 else 0
    return items[len(items) * rank // size() : len(items) * (rank + 1) // size()]


def shared[Item, Result](work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]) -> list[Result]:
    """`work(items)`, with each process doing a part."""
    return [result for part in each(partial(work, own_part(items))) for result in part]


def once[Result, **Arguments](write: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The first process does it, when all have read what was there before. All then go on with its result."""

    @wraps(write)
    def by_the_first(*arguments: Arguments.args, **options: Arguments.kwargs) -> Any:
        if size() == 1:
            return write(*arguments, **options)
        each(lambda: None)
        return each(lambda: write(*arguments, **options) if is_first() else None)[0]

    return by_the_first


@contextmanager
def exchanging() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankFailure(f"Another process of this job has stopped. Run it again to resume. ({error})") from None


def _leave() -> None:
    """A gloo thread that frees a tensor while Python shuts down aborts the process, so the threads end first."""
    import torch.distributed as dist

    if dist.is_initialized():
        dist.destroy_process_group()
        time.sleep(0.2)  # Sharded weights keep the group's threads alive. This lets them fall idle.


@contextmanager
def _as_if(processes: int) -> Iterator[None]:
    reset = _size.set(processes)
    try:
        yield
    finally:
        _size.reset(reset)
