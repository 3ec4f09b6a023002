"""What can be wrong with data, and how to show it in a terminal."""

import reprlib
from collections.abc import Collection
from itertools import islice

MAX_ROW_SIZE = 16 * 2**20
MAX_SOURCE_SIZE = 2**30


class Malformed(Exception):
    """Stops the reading. `read_rows` adds the source's name, and the current row's line if none is given."""

    def __init__(self, problem: str, line: int = 0) -> None:
        super().__init__(problem)
        self.line = line


class Unusable(Exception):
    """A well-formed row that cannot be trained on. It is counted under its message, so that holds no user text."""


def check_row_size(size: int, line: int) -> None:
    if size > MAX_ROW_SIZE:
        raise Malformed(f"the row is over the limit of {MAX_ROW_SIZE:,} characters", line)


def check_source_size(size: int) -> None:
    if size > MAX_SOURCE_SIZE:
        raise Malformed(f"the data is over the limit of {MAX_SOURCE_SIZE:,} bytes, uncompressed. Use a part of it")


_short = reprlib.Repr()
_short.maxstring, _short.maxlevel, _short.maxlist = 60, 2, 3


def quote(value: object) -> str:
    return _short.repr(value)


def quote_all(values: Collection[str], most: int = 12) -> str:
    return ", ".join(map(quote, islice(values, most))) + (", ..." if len(values) > most else "")


def spelt_out(text: object, most: int = 400) -> str:
    """A path or a library's message, with control characters spelt out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text)[:most])
