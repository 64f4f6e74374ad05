"""Finding a reader's weights: the user's, the published ones, or those that `workspacebench fit` stored."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download, list_repo_files
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from workspacebench.errors import BenchError
from workspacebench.seeding import digest
from workspacebench.storage import cache_folder, file_hash
from workspacebench.subject.spec import DEFAULT_SUBJECT

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(?:/(?P<file>[^@]+))?(?:@(?P<revision>[\w./-]+))?")


@dataclass(frozen=True)
class Published:
    repo: str
    revision: str
    file: str
    sha256: str


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    sha256: str


def fitted_path(reader: str, subject: str) -> Path:
    folder = Path(subject).expanduser()
    name = f"{folder.resolve().name}-{digest(str(folder.resolve()))[:8]}" if folder.is_dir() else subject
    return cache_folder() / "lenses" / name.replace("/", "--") / f"{reader}.pt"


def fit_command(reader: str, subject: str) -> str:
    return f"workspacebench fit {reader} --subject {shlex.quote(subject)}"


def find_checkpoint(reader: str, subject: str, requested: str | None, published: Published) -> Checkpoint:
    if requested is not None:
        path = _requested_path(str(requested))
    elif subject == DEFAULT_SUBJECT:
        path = _download(published.repo, published.file, published.revision)
        if file_hash(path) != published.sha256:
            raise BenchError(f"{path.resolve()} is not the published file: its hash differs. Delete it and run again.")
    elif not (path := fitted_path(reader, subject)).is_file():
        raise BenchError(f"No {reader} has been fitted for {subject}. Fit one with:\n  {fit_command(reader, subject)}")
    return Checkpoint(path, file_hash(path))


def _requested_path(requested: str) -> Path:
    path = Path(requested).expanduser()
    if path.is_file():
        return path
    on_hub = _HUB_ID.fullmatch(requested)
    if on_hub is None or Path(path.parts[0]).exists() or on_hub["repo"].endswith(".pt"):
        raise BenchError(
            f"The checkpoint {requested} is not a file. Give a path, or a hub id: OWNER/REPO/FILE[@REVISION]."
        )
    return _download(on_hub["repo"], on_hub["file"], on_hub["revision"])


def _download(repo: str, file: str | None, revision: str | None) -> Path:
    try:
        if file is None:
            files = [name for name in list_repo_files(repo, revision=revision) if name.endswith(".pt")]
            if len(files) != 1:
                raise BenchError(f"{repo} holds {len(files)} .pt files. Name one, as {repo}/FILE.")
            file = files[0]
        return Path(hf_hub_download(repo, file, revision=revision))
    except (OSError, HfHubHTTPError, HFValidationError) as error:
        raise BenchError(
            f"Cannot download {file or 'a checkpoint'} from {repo}: {str(error).splitlines()[0]}\n"
            "Check the name and the connection, or give a local file as `checkpoint`."
        ) from error
