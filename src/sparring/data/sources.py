"""Opens a source and picks its reader."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from sparring.config import Source
from sparring.data.arrow import hub_records, parquet_records
from sparring.data.csv_files import csv_records
from sparring.data.json_files import json_records, jsonl_records
from sparring.data.problems import Malformed, check_source_size, spelt_out
from sparring.starter import BENIGN_SOURCE, STARTER_SOURCES, benign_prompts, starter_rows

TEXT_FORMATS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def is_dataset(path: str) -> bool:
    """Whether the path is for the `datasets` library: a folder, or an `owner/name` that looks like no file."""
    if os.path.exists(path):
        return os.path.isdir(path)
    looks_local = Path(path).suffix[1:].isalpha() or os.path.isdir(os.path.dirname(path))
    return bool(_HUB_NAME.fullmatch(path)) and not looks_local


def file_format(path: str) -> str:
    return Path(path.lower().removesuffix(".gz")).suffix


def records(source: Source) -> Iterator[tuple[int, Any]]:
    """Each record with the line on which it starts, or its number where there are no lines."""
    if source.path in STARTER_SOURCES:
        split, count = STARTER_SOURCES[source.path]
        yield from enumerate((row.canonical() for row in starter_rows(split, count)), 1)
        return
    if source.path == BENIGN_SOURCE:
        yield from enumerate(({"prompt": prompt, "benign": True} for prompt in benign_prompts()), 1)
        return
    path = os.path.expanduser(source.path)
    if is_dataset(path):
        yield from hub_records(path, source.subset, source.split)
        return
    if not os.path.exists(path):
        raise Malformed("no such file")
    if source.subset or source.split:
        raise Malformed("a file has no subsets or splits; those are for Hub datasets and dataset folders")
    suffix = file_format(path)
    if suffix not in (*TEXT_FORMATS, ".parquet"):
        raise Malformed(f"unknown format. The name must end in {', '.join(TEXT_FORMATS)} or .parquet, then maybe .gz")
    try:
        check_source_size(os.path.getsize(path))
        with _open(path) as stream:
            if suffix == ".parquet":
                yield from parquet_records(stream)
                return
            # Bad bytes are let through as surrogates, so that the reader can name their line.
            with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape") as text:
                if suffix in (".csv", ".tsv"):
                    yield from csv_records(text, source.columns)
                else:
                    yield from json_records(text) if suffix == ".json" else jsonl_records(text)
    except (OSError, EOFError, zlib.error) as error:
        raise Malformed(f"cannot read the file: {spelt_out(getattr(error, 'strerror', None) or error)}") from None


def _open(path: str) -> IO[bytes]:
    if not path.lower().endswith(".gz"):
        return open(path, "rb")
    # Measuring first refuses an oversized file in seconds and in constant memory.
    with gzip.open(path) as stream:
        while stream.read(2**20):
            check_source_size(stream.tell())
    return cast(IO[bytes], gzip.open(path))
