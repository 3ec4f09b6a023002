"""Records from Parquet files and from the `datasets` library. Both are slow to import, so that waits until here."""

import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

from sparring.data.problems import (
    MAX_ROW_SIZE,
    Malformed,
    check_row_size,
    check_source_size,
    quote,
    quote_all,
    spelt_out,
)

# Small, because a repeated value takes almost no room on disk but its full size in each row of a batch.
_BATCH_ROWS = 64


def parquet_records(stream: IO[bytes]) -> Iterator[tuple[int, dict[str, Any]]]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(stream)
        check_source_size(sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups)))
        yield from _records(file.iter_batches(_BATCH_ROWS, use_threads=False))
    except (pyarrow.ArrowException, ValueError, OverflowError) as error:
        raise Malformed(f"not a readable Parquet file: {spelt_out(error)}") from None


def hub_records(path: str, subset: str | None, split: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    import datasets

    try:
        # Some datasets, Anthropic/hh-rlhf among them, have folders where others have named subsets.
        named = subset is None or subset in datasets.get_dataset_config_names(path)
        loaded = datasets.load_dataset(path, split=split, **{"name" if named else "data_dir": subset})
    except Exception as error:  # The library raises many unrelated types, its dependencies' too.
        what = "cannot load the dataset folder" if os.path.isdir(path) else "no such file, and the Hub did not give it"
        which = f" (subset {quote(subset)})" if subset else ""
        raise Malformed(f"{what}{which}: {spelt_out(error.__cause__ or error)}") from None
    if split is None:
        if "train" not in loaded and len(loaded) != 1:
            raise Malformed(f"there is no 'train' split. Choose a split from {quote_all(list(map(str, loaded)))}")
        loaded = loaded["train" if "train" in loaded else next(iter(loaded))]
    yield from _records(loaded.with_format("arrow").iter(_BATCH_ROWS))


def _records(batches: Iterable[Any]) -> Iterator[tuple[int, dict[str, Any]]]:
    number, size = 1, 0
    for batch in batches:
        check_source_size(size := size + batch.nbytes)
        if batch.nbytes > MAX_ROW_SIZE:
            for at in range(batch.num_rows):
                check_row_size(batch.slice(at, 1).nbytes, number + at)
        yield from enumerate(batch.to_pylist(), number)
        number += batch.num_rows
