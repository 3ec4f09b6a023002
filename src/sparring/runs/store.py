"""Keeps costly results under a hash of all that decides them, so that none is computed twice."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sparring.progress import Progress
from sparring.runs.files import append, cut, parse_lines


def digest(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=16).hexdigest()


class Store:
    """A JSON Lines file for each kind of result. What a neighbour holds already is copied, not computed."""

    def __init__(self, folder: Path, progress: Progress, neighbours: Sequence[Path] = ()) -> None:
        self._folder, self._progress, self._neighbours = folder, progress, neighbours
        self._tables: dict[Path, dict[str, Any]] = {}

    def fill[Item](
        self,
        kind: str,
        items: Sequence[Item],
        key: Callable[[Item], object],
        compute: Callable[[list[Item]], Sequence[Any]],
        stage: str,
        step: int = 128,
    ) -> list[Any]:
        """Each item's result. They are saved after every `step` items, except None, which is tried again next time."""
        known, keys = self._table(self._folder, kind), [digest(key(item)) for item in items]

        def save(results: dict[str, Any]) -> None:
            known.update(results)
            self._folder.mkdir(parents=True, exist_ok=True)
            lines = [{"key": name, "value": value} for name, value in results.items() if value is not None]
            append(self._folder / f"{kind}.jsonl", lines)

        for other in (self._table(folder, kind) for folder in self._neighbours):
            if copied := {name: other[name] for name in keys if name in other and name not in known}:
                save(copied)
        missing = list({name: item for name, item in zip(keys, items, strict=True) if name not in known}.items())
        if missing:
            self._progress.stage(stage, len(missing))
        for start in range(0, len(missing), step):
            names, part = zip(*missing[start : start + step], strict=True)
            save(dict(zip(names, compute(list(part)), strict=True)))
            self._progress.advance(len(part))
        return [known[name] for name in keys]

    def _table(self, folder: Path, kind: str) -> dict[str, Any]:
        file = folder / f"{kind}.jsonl"
        if file not in self._tables:
            content = file.read_bytes() if file.exists() else b""
            whole = content[: content.rfind(b"\n") + 1]
            if len(whole) < len(content) and folder == self._folder:
                cut(file, len(whole))  # A kill cut the last line short.
            self._tables[file] = {line.get("key", ""): line.get("value") for line in parse_lines(whole, file)}
        return self._tables[file]
