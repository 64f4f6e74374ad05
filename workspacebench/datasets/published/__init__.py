"""The authors' banks: fetched from their pinned commit, cached, and never shipped."""

from collections.abc import Iterator
from pathlib import Path

import httpx

from workspacebench.datasets.published.converters import CONVERTERS, Source
from workspacebench.datasets.records import Record, json_records, read_json
from workspacebench.errors import BenchError
from workspacebench.storage import atomically, cache_folder

REPOSITORY = "camilablank/workspace-bench"
COMMIT = "92d763e722377f5bfae045e829a308ab5919a820"
BASE_URL = f"https://raw.githubusercontent.com/{REPOSITORY}/{COMMIT}"


def file_name(family: str) -> str:
    return "items.json"


def download(family: str) -> Path:
    return _fetch(f"evals/{family}/{file_name(family)}")


def read(family: str, path: Path) -> Iterator[Record]:
    """Their records in our item's fields. Fields that we do not use are ignored, and a missing one is named."""
    if family not in CONVERTERS:
        raise BenchError(f"The authors published no {family} bank. Use bank=builtin.")
    document = read_json(path)
    records = list(json_records(document, path))
    source = Source(path, document if isinstance(document, dict) else {}, [record for _, record in records])
    for where, record in records:
        try:
            yield where, CONVERTERS[family](record, source)
        except KeyError as error:
            raise BenchError(
                f"{where}: the field {error} is missing. Is this the release of commit {COMMIT[:7]}?"
            ) from error
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            raise BenchError(f"{where}: {error}. Is this the release of commit {COMMIT[:7]}?") from error


def _fetch(name: str) -> Path:
    path = cache_folder() / "published" / COMMIT / name
    if path.is_file():
        return path
    try:
        response = httpx.get(f"{BASE_URL}/{name}", follow_redirects=True, timeout=30).raise_for_status()
        response.json()
    except (httpx.HTTPError, ValueError) as error:
        raise BenchError(
            f"Cannot download the published {name}: {str(error).partition(chr(10))[0]}. Check out commit {COMMIT} of "
            f"github.com/{REPOSITORY} and pass its folder as the bank, or use bank=builtin."
        ) from error
    with atomically(path) as temporary:
        temporary.write_bytes(response.content)
    return path
