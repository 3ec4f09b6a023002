"""A run's two newest checkpoints. The older one stands in when the newer is damaged or was being replaced."""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from sparring import ranks
from sparring.errors import SparringError
from sparring.runs.files import put


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._newest, self._previous = folder / "checkpoint.safetensors", folder / "checkpoint.previous.safetensors"

    def exist(self) -> bool:
        return self._newest.exists() or self._previous.exists()

    def position(self) -> dict[str, int]:
        """The round, and the length of each log. Reads only a header, and needs no torch."""
        try:
            return self._header(self._newest)[0]
        except SparringError:
            with suppress(SparringError):
                return self._header(self._previous)[0]
            raise

    def tensors(self) -> dict[str, Any]:
        return self._tensors(self._newest)

    def save(self, tensors: dict[str, Any], position: Mapping[str, int]) -> None:
        from safetensors.torch import save_file

        def write(path: Path) -> None:
            save_file(tensors, path, {"position": json.dumps(position), "checksum": _checksum(tensors)})
            if self._newest.exists():
                self._newest.replace(self._previous)

        put(self._newest, write)

    @ranks.once
    def recover(self) -> str | None:
        """Makes sure that the newest is sound. Returns what was wrong with it, if the previous one took its place."""
        try:
            if self.exist():
                self.tensors()
            return None
        except SparringError as damage:
            try:
                self._tensors(self._previous)
            except SparringError:
                raise damage from None
            problem = str(damage) if self._newest.exists() else None
            self._previous.replace(self._newest)
            return problem

    def _header(self, file: Path) -> tuple[dict[str, int], str | None]:
        try:
            with safe_open(file, "numpy") as stored:
                return json.loads(stored.metadata()["position"]), stored.metadata().get("checksum")
        except (SafetensorError, FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise SparringError(f"{file} is damaged: {error}") from None

    def _tensors(self, file: Path) -> dict[str, Any]:
        from safetensors.torch import load_file

        _, checksum = self._header(file)
        tensors = load_file(file)
        if checksum not in (None, _checksum(tensors)):  # Format 1 has none.
            raise SparringError(f"{file} is damaged: its content does not match its checksum")
        return tensors


def _checksum(tensors: Mapping[str, Any]) -> str:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].cpu().numpy(), zlib.crc32(name.encode(), total))
    return f"{total:08x}"
