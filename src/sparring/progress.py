"""Progress on standard error: a live display on a terminal, and plain lines elsewhere."""

import re
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.text import Text

from sparring.ranks import is_first

_ITEMS_PER_STEP = 64
_SECONDS_BETWEEN_DETAILS = 20
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return _CONTROL_CHARACTERS.sub(" ", text)


class Progress:
    def __init__(self, show: bool = True) -> None:
        self._console = Console(
            stderr=True, quiet=not (show and is_first()), markup=False, highlight=False, emoji=False
        )
        self._live = Live(console=self._console, transient=True, refresh_per_second=2, redirect_stdout=False)
        self._stage, self._total, self._done, self._done_at_start, self._started = "", 0, 0, 0, 0.0
        self._heading, self._shown = "", 0.0

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def note(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    def stage(self, name: str, total: int = 0, done: int = 0) -> None:
        self._stage, self._total, self._started = name, total, time.monotonic()
        self._done = self._done_at_start = done
        self._show(f"{name} {done}/{total}" if total else name)

    def advance(self, count: int = 1, *details: str) -> None:
        self._done += count
        pace = (time.monotonic() - self._started) / (self._done - self._done_at_start)
        left = timedelta(seconds=round(pace * (self._total - self._done)))
        self._show(f"{self._stage} {self._done}/{self._total}, {left} left", *details)

    def in_steps[Item](self, items: Sequence[Item], stage: str) -> Iterator[Sequence[Item]]:
        self.stage(stage, len(items))
        for start in range(0, len(items), _ITEMS_PER_STEP):
            yield (part := items[start : start + _ITEMS_PER_STEP])
            self.advance(len(part))

    def detail(self, text: str) -> None:
        """Says how a long item is getting on."""
        if self._console.is_terminal or time.monotonic() - self._shown > _SECONDS_BETWEEN_DETAILS:
            self._show(self._heading, text)

    def _show(self, heading: str, *details: str) -> None:
        self._heading, self._shown = heading, time.monotonic()
        heading, *lines = (" ".join(printable(line).split()) for line in (heading, *details))
        if not self._console.is_terminal:
            self.note(" | ".join([heading, *lines]))
            return
        bar = [ProgressBar(self._total, self._done, width=60)] if self._total else []
        self._live.update(Group(Spinner("dots", Text(heading)), *bar, Text(), *map(Text, lines)))
