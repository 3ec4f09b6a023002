"""Gets rows ready for a job, and says what became of them."""

from collections import Counter
from collections.abc import Callable, Sequence

from sparring.config import Source
from sparring.data import read_rows
from sparring.errors import SparringError
from sparring.progress import Progress
from sparring.records import Row
from sparring.runs import Run

TOO_LONG = "too long for max_tokens, even without the oldest turns"
NO_PAIR = "no chosen and rejected reply"


def read(sources: Sequence[Source], progress: Progress) -> list[Row]:
    dataset = read_rows(sources)
    progress.note(f"Read {len(dataset.rows):,} usable rows.")
    _note_dropped(dataset.dropped, progress)
    return dataset.rows


def held_out_rows(run: Run | None) -> list[Row]:
    return read_rows([Source(path=str(run.held_out))]).rows if run and run.held_out.stat().st_size else []


def keep[Kept](
    rows: Sequence[Row], convert: Callable[[Row], Kept | None], reason: str, progress: Progress
) -> list[Kept]:
    """The converted rows. Those that convert to nothing are dropped and counted."""
    kept = []
    for row in rows:
        try:
            if converted := convert(row):
                kept.append(converted)
        except SparringError as error:
            raise SparringError(f"{row.source}, line {row.line}: {error}") from None
    if rows and not kept:
        raise SparringError(f"All {len(rows):,} rows were dropped: {reason}.")
    _note_dropped(Counter({reason: len(rows) - len(kept)}), progress)
    return kept


def with_pairs(rows: Sequence[Row], progress: Progress, advice: str = "") -> list[Row]:
    return keep(rows, lambda row: row if row.has_pair else None, NO_PAIR + advice, progress)


def _note_dropped(dropped: Counter[str], progress: Progress) -> None:
    for reason, count in (+dropped).most_common():
        progress.note(f"Dropped {count:,}: {reason}.")
