"""Records from JSON Lines and JSON."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, TextIO

from sparring.data.lines import check_encoding, checked_lines
from sparring.data.problems import Malformed, check_row_size, quote, spelt_out

_VISIBLE = re.compile(r"\S|\Z")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        raise ValueError(f"the key {quote(Counter(key for key, _ in pairs).most_common(1)[0][0])} occurs twice")
    return values


_decoder = json.JSONDecoder(object_pairs_hook=_object)


def _invalid(error: Exception, line: int, advice: str = "") -> Malformed:
    if isinstance(error, RecursionError):
        return Malformed("the JSON is nested too deeply", line)
    if isinstance(error, json.JSONDecodeError):
        return Malformed(f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}{advice}", line)
    return Malformed(f"not valid JSON: {spelt_out(error)}", line)


def parse_json(text: str, line: int, advice: str = "") -> Any:
    try:
        return _decoder.decode(text)
    except (ValueError, RecursionError) as error:
        raise _invalid(error, line, advice) from None


def jsonl_records(file: TextIO) -> Iterator[tuple[int, Any]]:
    for line, text in enumerate(checked_lines(file), 1):
        if not (text := text.rstrip()):
            continue
        if line == 1 and (text[0] == "[" or text == "{"):
            # A JSON document under the wrong name.
            file.seek(0)
            yield from json_records(file)
            return
        yield line, parse_json(text, line)


def json_records(file: TextIO) -> Iterator[tuple[int, Any]]:
    """The items of an array, or values that follow one another, as in JSON Lines saved as `.json`."""
    text = file.read()
    check_encoding(text, 1)
    at, line = 0, 1

    def advance(start: int) -> str:
        """Moves to the first visible character from `start` on, and returns it."""
        nonlocal at, line
        found = _VISIBLE.search(text, start)
        assert found
        at, line = found.start(), line + text.count("\n", at, found.start())
        return found[0]

    def value() -> tuple[Any, int]:
        try:
            record, end = _decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise _invalid(error, getattr(error, "lineno", line)) from None
        check_row_size(end - at, line)
        return record, end

    in_array = advance(0) == "["
    closer = "]" if in_array else ""
    ahead = advance(at + in_array)
    while ahead != closer:
        record, end = value()
        yield line, record
        ahead = advance(end)
        if in_array and ahead != closer:
            if ahead != ",":
                raise Malformed("not valid JSON: Expecting ',' or ']' after a row", line)
            ahead = advance(at + 1)
    if in_array and advance(at + 1):
        raise Malformed("not valid JSON: there is more text after the array of rows", line)
