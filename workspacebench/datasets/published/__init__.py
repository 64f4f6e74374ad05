"""The authors' banks: fetched from their pinned commit, cached, and never shipped."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from workspacebench.datasets.published.converters import CONVERTERS
from workspacebench.datasets.published.source import CAPTURE_ROWS, Source, reference_name
from workspacebench.datasets.records import Record, json_records, read_json
from workspacebench.errors import BenchError
from workspacebench.storage import atomically, cache_folder

REPOSITORY = "camilablank/workspace-bench"
COMMIT = "92d763e722377f5bfae045e829a308ab5919a820"
BASE_URL = f"https://raw.githubusercontent.com/{REPOSITORY}/{COMMIT}"

# The NLA's layer and the headline layer. A checkout of the repository has the others too.
_REFERENCE_LAYERS = (42, 44)


def file_name(family: str) -> str:
    return "manifest.json" if family == "jlens_concept_pr" else "items.json"


def download(family: str) -> Path:
    path = _fetch(f"evals/{family}/{file_name(family)}")
    companions = [CAPTURE_ROWS] if family == "hallucination" else []
    if family == "jlens_concept_pr":
        labels = [record["label"] for record in read_json(path)["prompts"]]
        companions = [reference_name(label, layer) for label in labels for layer in _REFERENCE_LAYERS]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(_fetch, (f"evals/{family}/{name}" for name in companions)))
    return path


def read(family: str, path: Path) -> Iterator[Record]:
    """Their records in our item's fields. Fields that we do not use are ignored, and a missing one is named."""
    if family not in CONVERTERS:
        raise BenchError(f"The authors published no {family} bank. Use bank=builtin.")
    document = read_json(path)
    records = list(json_records(document, path, "prompts" if path.name == "manifest.json" else "items"))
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
        response.json()  # a captive portal answers 200 too
    except (httpx.HTTPError, ValueError) as error:
        raise BenchError(
            f"Cannot download the published {name}: {str(error).partition(chr(10))[0]}. Check out commit {COMMIT} of "
            f"github.com/{REPOSITORY} and pass its folder as the bank, or use bank=builtin."
        ) from error
    with atomically(path) as temporary:
        temporary.write_bytes(response.content)
    return path
