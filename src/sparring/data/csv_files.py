"""Records from CSV and TSV, as spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TextIO

from sparring.data.columns import KNOWN_COLUMNS, Layout, normalise
from sparring.data.json_files import parse_json
from sparring.data.lines import checked_lines
from sparring.data.problems import MAX_ROW_SIZE, Malformed, check_row_size, spelt_out

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_HEADER_WITHIN = 50
_MESSAGES = re.compile(r"""\s*(\[\s*)?\{\s*["'](role|content|from|value|messages)["']\s*:""")
_LIST = re.compile(r"""\s*\[\s*["'\[\]]""")
_QUOTING = 'Put a cell that holds a separator, a line break or a " in double quotes, and double each " inside it'


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]
    known: int

    @property
    def width(self) -> int:
        """Without the unnamed columns that spreadsheets add on the right."""
        return max(at for at, name in enumerate(self.names, 1) if name.strip())


def csv_records(file: TextIO, mapping: Mapping[str, str]) -> Iterator[tuple[int, dict[str, Any]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_SIZE))
    lines = checked_lines(file)
    top = list(islice(lines, _HEADER_WITHIN))
    if (header := _find_header(top, mapping)) is None:
        return
    width = header.width
    names = [name.strip() or f"column {at}" for at, name in enumerate(header.names[:width], 1)]
    try:
        structured = [
            (column, _MESSAGES if field in ("prompt", "chosen", "rejected") else _LIST)
            for field, column in Layout.of(names, mapping).columns.items()
            if field in ("prompt", "chosen", "rejected", "history", "must_contain", "must_not_contain")
        ]
    except Malformed as problem:
        raise Malformed(str(problem), header.line) from None

    for line, cells in _rows(chain(top[header.line :], lines), header, top[header.line - 1]):
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise Malformed(f"the row has {len(cells)} cells but the header has {width}. {_QUOTING}", line)
        record: dict[str, Any] = {
            name: cell if cell.strip() else None for name, cell in zip(names, cells, strict=False)
        }
        for column, pattern in structured:
            if pattern.match(record[column] or ""):
                record[column] = parse_json(record[column], line, " of a cell that holds a list or messages")
        yield line, record


def _rows(lines: Iterator[str], header: _Header, header_text: str) -> Iterator[tuple[int, list[str]]]:
    """The rows below the header, without empty rows and repeats of the header."""
    # With one column there is nothing to separate, so commas belong to the prompt.
    separator = header.separator if len(header.names) > 1 else _NO_SEPARATOR
    padded = f"{separator} " in header_text
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
    line = header.line + 1
    try:
        for cells in reader:
            check_row_size(sum(map(len, cells)), line)
            if any(map(str.strip, cells)) and cells != header.names:
                yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        cause = spelt_out(error) if "limit" in str(error) else "a quote is not closed at the end of its cell"
        raise Malformed(f"{cause}. {_QUOTING}", line) from None


def _find_header(top: list[str], mapping: Mapping[str, str]) -> _Header | None:
    """The first line, and its separator, that names the most known columns."""
    wanted = KNOWN_COLUMNS | {normalise(column) for column in mapping.values() if column}
    candidates = []
    for separator in _SEPARATORS:
        widest = 1
        for line, text in enumerate(top, 1):
            names = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
            filled = [name for name in names if name.strip()]
            known = len(wanted.intersection(map(normalise, filled)))
            # One known word, under a line that is as wide, is a cell of data and not a header under a title.
            if filled and (known > 1 or len(filled) > widest or widest == 1):
                candidates.append(_Header(line, separator, names, known))
            widest = max(widest, len(filled))
    return max(candidates, key=lambda header: (header.known, -header.line, len(header.names)), default=None)
