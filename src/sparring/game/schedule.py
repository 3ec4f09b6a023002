"""Which rows a round plays, and the seeds of their samples."""

import random
from collections.abc import Sequence
from functools import lru_cache

from sparring.records import Row
from sparring.seeds import derive_seed


def rows_of_round[Item](rows: Sequence[Item], number: int, count: int, seed: int) -> list[Item]:
    """Rounds count from 1, and deal from one shuffle of the rows after another."""
    places = (divmod(place, len(rows)) for place in range((number - 1) * count, number * count))
    return [rows[_shuffle(len(rows), seed, epoch)[at]] for epoch, at in places]


def sample_seeds(row: Row, count: int, *purpose: object) -> list[int]:
    base = derive_seed(*purpose, [(turn["role"], turn["content"]) for turn in row.prompt])
    return [derive_seed(base, sample) for sample in range(count)]


@lru_cache(maxsize=1)
def _shuffle(size: int, seed: int, epoch: int) -> list[int]:
    return random.Random(derive_seed(seed, "order", epoch)).sample(range(size), size)
