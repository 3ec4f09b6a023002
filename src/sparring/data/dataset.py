"""Reads sources into rows, and keeps count of what it left out."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sparring.config import Source
from sparring.data.columns import Layout, check_fields, missing_column
from sparring.data.problems import Malformed, Unusable, quote, spelt_out
from sparring.data.rows import to_row
from sparring.data.sources import TEXT_FORMATS, file_format, records
from sparring.errors import SparringError
from sparring.records import Row


@dataclass
class SourceSummary:
    name: str
    layouts: Counter[str] = field(default_factory=Counter)
    """The rows kept, by layout: one file may mix pairs with bare prompts."""
    dropped: Counter[str] = field(default_factory=Counter)
    first_dropped: dict[str, int] = field(default_factory=dict)
    """For each reason, the line of its first row."""
    ignored_columns: list[str] = field(default_factory=list)
    unit: str = "line"
    """What `Row.line` counts in this source: "line" or "row"."""

    @property
    def layout(self) -> str:
        return " + ".join(self.layouts) or "none"

    @property
    def kept(self) -> int:
        return self.layouts.total()

    @property
    def read(self) -> int:
        return self.kept + self.dropped.total()


@dataclass(frozen=True)
class Dataset:
    rows: list[Row]
    sources: list[SourceSummary]

    @property
    def dropped(self) -> Counter[str]:
        return sum((source.dropped for source in self.sources), Counter())


def read_rows(sources: Sequence[Source]) -> Dataset:
    """The usable rows of every source, in order. A malformed row raises; an unusable one is counted."""
    dataset = Dataset([], [])
    for source in sources:
        with _reading(source) as summary:
            dataset.rows.extend(_rows(source, summary))
        dataset.sources.append(summary)
    if not dataset.rows:
        names = ", ".join(spelt_out(source.name) for source in dataset.sources) or "an empty list of sources"
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dataset.dropped.most_common())
        raise SparringError(f"No usable rows in {names} ({reasons or 'there are no rows at all'})")
    return dataset


def named_records(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    """The records as they are in the source, each with its line."""
    with _reading(source):
        yield from _objects(source)


@contextmanager
def _reading(source: Source) -> Iterator[SourceSummary]:
    name = ":".join(filter(None, (source.path, source.subset, source.split)))
    summary = SourceSummary(name, unit="line" if file_format(source.path) in TEXT_FORMATS else "row")
    try:
        yield summary
    except Malformed as problem:
        place = f", {summary.unit} {problem.line}" if problem.line else ""
        raise SparringError(f"{spelt_out(name)}{place}: {problem}") from None


def _objects(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, record in records(source):
        if not isinstance(record, dict):
            raise Malformed(f'a row must be an object such as {{"prompt": "..."}}, not {quote(record)}', line)
        yield line, record


def _rows(source: Source, summary: SourceSummary) -> Iterator[Row]:
    check_fields(source.columns)
    layouts: dict[tuple[str, ...], Layout] = {}
    for line, record in _objects(source):
        try:
            if not record:
                raise Unusable("empty prompt")
            if (names := tuple(record)) not in layouts:
                layouts[names] = Layout.of(names, source.columns)
            row, layout = to_row(record, layouts[names], summary.name, line)
        except Unusable as reason:
            summary.dropped[str(reason)] += 1
            summary.first_dropped.setdefault(str(reason), line)
        except Malformed as problem:
            raise Malformed(str(problem), line) from None
        else:
            summary.layouts[layout] += 1
            yield row

    summary.ignored_columns = list(dict.fromkeys(name for each in layouts.values() for name in each.ignored))
    for mapped, column in source.columns.items():
        if column and layouts and not any(mapped in each.columns for each in layouts.values()):
            raise missing_column(mapped, next(iter(layouts)), source.columns)


def fingerprint(rows: Iterable[Row]) -> str:
    """A hash of what the rows say and of their order, wherever they were read from."""
    digest = hashlib.blake2b(digest_size=16)
    for row in rows:
        digest.update(json.dumps(row.canonical(), sort_keys=True).encode())
    return digest.hexdigest()
