"""Lays out token sequences so that a shared prefix is computed once."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sparring.records import Tokens

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Branch:
    """The tokens that one sequence adds to a tree. They are the last `size` of its `path` from the root."""

    size: int
    path: Indices


class Tree:
    """A prefix tree, flattened depth first. `paths[i]` says where the tokens of sequence i lie.

    A tree that grows from a stem leaves out what the stem holds. Its paths count the stem's tokens first.
    """

    def __init__(self, sequences: Sequence[Tokens], stem: "Tree | None" = None) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.branches: list[Branch] = []
        self._sorted = sorted(set(sequences))
        paths: dict[Tokens, Indices] = {}
        previous: Tokens = ()
        path = np.empty(0, dtype=np.int64)
        # In sorted order, the longest prefix shared with any earlier sequence is shared with the last one.
        for sequence in self._sorted:
            path, start = path[: shared_length(previous, sequence)], len(self.tokens)
            if stem:
                path, start = max(path, stem.path_along(sequence[:-1]), key=len), start + len(stem.tokens)
            shared, size = len(path), len(sequence) - len(path)
            path = np.concatenate([path, np.arange(start, start + size)])
            self.tokens += sequence[shared:]
            self.positions += range(shared, len(sequence))
            self.branches.append(Branch(size, path))
            paths[sequence], previous = path, sequence
        self.paths = [paths[sequence] for sequence in sequences]

    def path_along(self, sequence: Tokens) -> Indices:
        """Where the longest beginning of a sequence that this tree holds lies."""
        after = bisect(self._sorted, sequence)
        around = slice(max(0, after - 1), after + 1)
        neighbours = zip(self._sorted[around], self.branches[around], strict=True)
        return max((branch.path[: shared_length(other, sequence)] for other, branch in neighbours), key=len)


def shared_length(a: Tokens, b: Tokens) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def pack(groups: Sequence[Sequence[Tokens]], budget: int) -> Iterator[list[int]]:
    """Splits groups, by index, into trees of at most `budget` tokens. A group stays whole, even if it is larger."""
    order = sorted(range(len(groups)), key=lambda index: min(groups[index]))
    sizes = [tree_size(groups[index]) for index in order]
    shared = [0, *(shared_length(max(groups[a]), min(groups[b])) for a, b in pairwise(order))]
    start = 0
    while start < len(order):
        end, total = start + 1, sizes[start]
        while end < len(order) and (total := total + sizes[end] - shared[end]) <= budget:
            end += 1
        if end < len(order):
            # What a cut separates is computed twice, so cut where least is shared.
            end = min(range(end, (start + end) // 2, -1), key=shared.__getitem__)
        yield order[start:end]
        start = end


def tree_size(sequences: Sequence[Tokens]) -> int:
    return sum(len(b) - shared_length(a, b) for a, b in pairwise([(), *sorted(sequences)]))
