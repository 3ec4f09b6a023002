"""`sparring data`, and the options of every command that reads data."""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparring.errors import SparringError

if TYPE_CHECKING:
    from sparring.data import SourceSummary

_DATA_HELP = "A JSON Lines, JSON, CSV, TSV or Parquet file, a dataset folder, or a Hub dataset."

DataOption = Annotated[list[str] | None, typer.Option("--data", metavar="DATA", help=f"{_DATA_HELP} Repeat it to mix.")]
SubsetOption = Annotated[str | None, typer.Option("--subset", help="The Hub dataset's subset, or a folder in it.")]
SplitOption = Annotated[str | None, typer.Option("--split", help="The Hub dataset's split; train if not given.")]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="FIELD=COLUMN", help="The column that holds a field, such as prompt=query."),
]


def sources(
    paths: Sequence[str] | None, subset: str | None, split: str | None, columns: Sequence[str] | None
) -> list[dict[str, Any]]:
    """The data options, as the `data` setting. Empty if no path is given."""
    from sparring.data.problems import quote
    from sparring.data.sources import is_dataset

    mapping: dict[str, str] = {}
    for pair in columns or ():
        field, equals, column = map(str.strip, pair.partition("="))
        if not equals or field in mapping:
            raise SparringError(f"--column takes FIELD=COLUMN, once for each field, not {quote(pair)}")
        mapping[field] = column
    if not paths:
        if subset or split or mapping:
            raise SparringError("--subset, --split and --column go with --data. In a settings file, use [[data]]")
        return []
    if not all(paths):
        raise SparringError("The path of the data is empty")
    # Files have no subsets. If all the sources are files, the reader gets the options and says so.
    datasets = list(filter(is_dataset, paths)) or paths
    part = {"subset": subset, "split": split}
    return [{"path": path, "columns": mapping, **(part if path in datasets else {})} for path in paths]


def data(
    paths: Annotated[list[str], typer.Argument(metavar="DATA", help=_DATA_HELP, show_default=False)],
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Print the canonical rows, a JSON line each.")] = False,
    subset: SubsetOption = None,
    split: SplitOption = None,
    column: ColumnOption = None,
) -> None:
    """Show what is read from the data, and what is dropped and why."""
    from sparring.config import Source
    from sparring.data import read_rows

    dataset = read_rows([Source(**source) for source in sources(paths, subset, split, column)])
    if jsonl:
        # ASCII escapes keep control characters away from the terminal, in any locale.
        sys.stdout.writelines(json.dumps(row.canonical()) + "\n" for row in dataset.rows)
    parts = [_describe(source) for source in dataset.sources]
    if len(parts) > 1:
        parts.append(f"In all: {len(dataset.rows):,} kept, {dataset.dropped.total():,} dropped")
    typer.echo("\n\n".join(parts), err=jsonl)


def _describe(source: "SourceSummary") -> str:
    from sparring.data.problems import quote_all, spelt_out

    counts = [(source.read, "read")]
    counts += [(count, f"kept: {layout}") for layout, count in source.layouts.items()]
    counts += [
        (count, f"dropped: {reason} (first at {source.unit} {source.first_dropped[reason]})")
        for reason, count in source.dropped.most_common()
    ]
    width = len(str(source.read))
    lines = [spelt_out(source.name), *(f"  {count:>{width}} {what}" for count, what in counts)]
    if source.ignored_columns:
        lines.append(f"  columns not used: {quote_all(source.ignored_columns)}")
    return "\n".join(lines)
