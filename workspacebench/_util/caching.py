"""This module holds the parts of the cache folder: where they are, how large they may grow, and clearing them."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from workspacebench._util.errors import BenchError
from workspacebench._util.storage import CACHE_FORMAT, cache_folder

LIMIT_VARIABLE = "WORKSPACEBENCH_ACTIVATIONS_GIB"
_DEFAULT_GIB = 20


def activations_folder() -> Path:
    return cache_folder() / f"activations-v{CACHE_FORMAT}"


def activations_limit() -> int:
    given = os.environ.get(LIMIT_VARIABLE) or _DEFAULT_GIB
    with suppress(ValueError, OverflowError):
        if (limit := int(float(given) * 2**30)) >= 0:
            return limit
    raise BenchError(f"{LIMIT_VARIABLE} should be a number of GiB, or 0 for no cache, and is {given!r}.")


def sized_files(place: Path) -> Iterator[tuple[int, int, Path]]:
    """Yield each file's time of last use, size and path. Another run may be removing them meanwhile."""
    for path in place.rglob("*") if place.is_dir() else [place]:
        with suppress(FileNotFoundError):
            if not path.is_dir():
                status = path.stat()
                yield status.st_mtime_ns, status.st_size, path


def cache_parts() -> dict[str, Path]:
    return {
        path.name.partition("-v")[0]: path
        for path in sorted(cache_folder().glob("[!.]*"))
        if "journal" not in path.name
    }


def clear(part: Path) -> None:
    try:
        shutil.rmtree(part) if part.is_dir() else part.unlink(missing_ok=True)
    except OSError as error:
        raise BenchError(f"Cannot clear {part}: {error.strerror}.") from error
