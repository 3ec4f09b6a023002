"""Writes that survive a kill at any moment."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from sparring import ranks
from sparring.errors import SparringError

FORMAT_VERSION = 2
_LOCK, _SCRATCH = ".lock", ".scratch"


@contextmanager
def locked(folder: Path, is_ours: bool) -> Iterator[None]:
    """The right to write to an empty folder or to one of ours. The system takes it back if the process dies."""
    with ExitStack() as stack:
        _lock(folder, is_ours, stack)
        yield


@ranks.once
def _lock(folder: Path, is_ours: bool, stack: ExitStack) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not is_ours and {path.name for path in folder.iterdir()} - {_LOCK, _SCRATCH}:
        raise SparringError(f"{folder} holds files that are not a run's. Choose a new or empty folder.")
    try:
        stack.enter_context(FileLock(folder / _LOCK, timeout=0))
    except Timeout:
        raise SparringError(f"Another process is working in {folder}.") from None


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise SparringError(f"Cannot write {target}: {error}. What was saved before is intact.") from None


def check_unused(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise SparringError(f"{out} is in use. Choose a new or empty folder.")


def publish_model(written: Path, out: Path) -> None:
    """Moves a model's folder into place. Weights are written for their owner alone, and servers run as others."""
    for file in written.glob("*.safetensors"):
        shutil.copymode(next(written.glob("*.json")), file)
    written.replace(out)


def check_format(version: object, folder: Path) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise SparringError(f"{folder} is in format {version}. Upgrade Sparring to open it.")


@ranks.once
def put(target: Path, write: Callable[[Path], object]) -> None:
    """Readers see all of the new file or folder, or none of it. The caller holds the lock."""
    scratch = target.parent / _SCRATCH
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with _writing(target):
            scratch.mkdir(parents=True)
            write(new := scratch / target.name)
            for file in filter(Path.is_file, [new, *new.rglob("*")]):
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())
            if target.is_dir():
                target.rename(scratch / "old")
            new.replace(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def put_text(target: Path, text: str) -> None:
    put(target, lambda path: path.write_text(text, encoding="utf-8"))


@ranks.once
def replace_text(target: Path, text: str) -> None:
    """For a file that can be made again, in a folder that is not locked."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent) as scratch:
        (new := Path(scratch, target.name)).write_text(text, encoding="utf-8", errors="replace", newline="\n")
        new.replace(target)


def json_lines(lines: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(line) + "\n" for line in lines)


@ranks.once
def cut(file: Path, size: int) -> None:
    with _writing(file), file.open("ab") as stream:
        stream.truncate(size)


@ranks.once
def append(file: Path, lines: Iterable[Mapping[str, Any]]) -> int:
    """Returns the file's new length."""
    with _writing(file), file.open("ab") as stream:
        stream.write(json_lines(lines).encode())
        stream.flush()
        os.fsync(stream.fileno())
        return stream.tell()


def parse_lines(content: bytes, file: Path) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(content.splitlines(), 1):
        try:
            if not isinstance(value := json.loads(line), dict):
                raise ValueError
        except ValueError:
            raise SparringError(f"{file}, line {number} is damaged.") from None
        yield value
