"""This module holds the cache folder, and reads and writes that survive a crash or a second process."""

import hashlib
import logging
import os
import sqlite3
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

import platformdirs
from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from workspacebench._util.errors import BenchError
from workspacebench._util.seeding import digest

logger = logging.getLogger(__name__)

CACHE_FORMAT = 1
_LARGE_FILE_BYTES = 2**26
_TEXT = TypeAdapter(str)

T = TypeVar("T")


def cache_folder() -> Path:
    return Path(os.environ.get("WORKSPACEBENCH_CACHE") or platformdirs.user_cache_dir("workspacebench")).expanduser()


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise BenchError(f"Cannot write {path}: {error.strerror}. Make room, or choose another place.") from error


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Lock a folder for the one run that may write there. The lock dies with its process."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise BenchError(f"Another run is writing in {folder}. Wait for it, or use another folder.") from error
    except OSError as error:
        raise BenchError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from error
    try:
        yield
    finally:
        lock.release()


def write_text(path: Path, text: str) -> None:
    with atomically(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read `path` as text into a message."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise BenchError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except OSError as error:
        raise BenchError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    with reading(path):
        return path.read_text(encoding="utf-8-sig")


def file_hash(path: Path) -> str:
    """Return the SHA-256 of a file. Weights take minutes to hash, so each state of a large file is hashed once."""
    status = path.stat()
    key = (str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    is_large = status.st_size > _LARGE_FILE_BYTES
    if is_large and (known := memo("hashes").get(key, _TEXT)):
        return known
    with reading(path), path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if is_large:
        memo("hashes").put(key, _TEXT, found)
    return found


class Memo:
    """This holds results kept for good, by the content that produced them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        with self._guarded():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path, timeout=120, isolation_level=None, check_same_thread=False)
            # Not WAL, which fails on the network drives that clusters use for home folders.
            self._database.executescript(
                "PRAGMA journal_mode=PERSIST; PRAGMA synchronous=OFF;"
                "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL)"
            )

    def get(self, key: object, shape: TypeAdapter[T]) -> T | None:
        with self._guarded():
            row = self._database.execute("SELECT value FROM entries WHERE key = ?", (digest(key),)).fetchone()
        try:
            return None if row is None else shape.validate_json(row[0])
        except ValidationError:
            logger.warning("An entry of %s is damaged, and is computed again.", self._path)
            return None

    def put(self, key: object, shape: TypeAdapter[T], value: T) -> None:
        with self._guarded():
            self._database.execute("REPLACE INTO entries VALUES (?, ?)", (digest(key), shape.dump_json(value)))

    def add(self, key: object, shape: TypeAdapter[T], value: T) -> bool:
        """Store `value` unless the key has one, and return whether it was stored."""
        with self._guarded():
            entry = (digest(key), shape.dump_json(value))
            return self._database.execute("INSERT OR IGNORE INTO entries VALUES (?, ?)", entry).rowcount == 1

    def discard(self, key: object, shape: TypeAdapter[T], value: T) -> None:
        """Remove the key if it still holds `value`."""
        with self._guarded():
            self._database.execute(
                "DELETE FROM entries WHERE key = ? AND value = ?", (digest(key), shape.dump_json(value))
            )

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            is_cache = self._path.is_relative_to(cache_folder())
            way_out = "set WORKSPACEBENCH_CACHE to another folder" if is_cache else "use another folder"
            raise BenchError(
                f"Cannot use {self._path} ({error}), so make room, make it writable, move it away if it is damaged, "
                f"or {way_out}."
            ) from error


def memo(name: str) -> Memo:
    return _memo(cache_folder() / f"{name}-v{CACHE_FORMAT}.sqlite")


@cache
def _memo(path: Path) -> Memo:
    return Memo(path)
