"""This module lets processes that share a cache agree on which of them pays for a result.

A claim is an entry beside the results, and names a lock that dies with its process. A lock for each claim would take
thousands of open files.
"""

import atexit
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

import anyio
from filelock import BaseFileLock, FileLock, Timeout
from pydantic import TypeAdapter

from workspacebench._util.errors import BenchError
from workspacebench._util.storage import Memo, cache_folder

_OWNER = TypeAdapter(uuid.UUID)
_FIRST_WAIT_SECONDS = 0.05
_LONGEST_WAIT_SECONDS = 2.0


@asynccontextmanager
async def claimed(results: Memo, key: str, while_waiting: Callable[[], None]) -> AsyncIterator[None]:
    """Wait until no other process is at work on `key`. A cache that cannot be written fails here, before any cost."""
    claim, wait = ("claim", key), _FIRST_WAIT_SECONDS
    own, _ = _own_lock(folder := cache_folder() / ".claims")
    while not results.add(claim, _OWNER, own):
        owner = results.get(claim, _OWNER)
        if owner is not None and (owner == own or _has_ended(folder / str(owner))):
            results.discard(claim, _OWNER, owner)
            continue
        while_waiting()
        await anyio.sleep(wait)
        wait = min(2 * wait, _LONGEST_WAIT_SECONDS)
    try:
        yield
    finally:
        # On a full disk the claim stays, and lapses with this process.
        with suppress(BenchError):
            results.discard(claim, _OWNER, own)


@cache
def _own_lock(folder: Path) -> tuple[uuid.UUID, BaseFileLock]:
    own = uuid.uuid4()
    lock = FileLock(path := folder / str(own), thread_local=False)
    try:
        lock.acquire()
    except OSError as error:
        raise BenchError(
            f"Cannot keep verdicts in {folder.parent} ({error.strerror}), so make room, make it writable, or set "
            "WORKSPACEBENCH_CACHE to another folder."
        ) from error
    atexit.register(_remove, path)
    return own, lock


def _has_ended(path: Path) -> bool:
    try:
        with FileLock(path, timeout=0):
            _remove(path)
    except Timeout:
        return False
    except PermissionError:
        # It is another user's lock, which cannot be tested. Paying twice is better than waiting for ever.
        pass
    return True


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
