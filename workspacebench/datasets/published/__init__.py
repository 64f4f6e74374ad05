"""This module holds the authors' banks: fetched from their pinned commit, cached, and never shipped."""

from collections.abc import Iterator
from pathlib import Path

from workspacebench._util.errors import BenchError
from workspacebench._util.records import Record, json_records, read_json
from workspacebench.datasets.published.converters import CONVERTERS
from workspacebench.datasets.published.fetching import COMMIT, Download, cached
from workspacebench.datasets.published.source import CAPTURE_ROWS, Source, reference_name

# The NLA's layer and the headline layer. A checkout of the repository has the others too.
_REFERENCE_LAYERS = (42, 44)


def file_name(family: str) -> str:
    return "manifest.json" if family == "jlens_concept_pr" else "items.json"


def download(family: str) -> Path:
    files, bank = Download(), f"evals/{family}/{file_name(family)}"
    files.fetch([bank])
    path = cached(bank)
    run_files = [CAPTURE_ROWS] if family == "hallucination" else []
    if family == "jlens_concept_pr":
        labels = [record["label"] for record in read_json(path)["prompts"]]
        run_files = [reference_name(label, layer) for label in labels for layer in _REFERENCE_LAYERS]
    files.fetch(f"evals/{family}/{name}" for name in run_files)
    return path


def read(family: str, path: Path) -> Iterator[Record]:
    """Yield their records in our item's fields. Fields that we do not use are ignored, and a missing one is named."""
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
