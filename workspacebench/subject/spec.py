"""Which subject to load, and how. Free of torch, so that a name can be handled without loading anything."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from workspacebench._util.errors import BenchError, explain

DEFAULT_SUBJECT = "Qwen/Qwen3.6-27B"
DEFAULT_REVISION = "6a9e13bd6fc8f0983b9b99948120bc37f49c13e9"
DEFAULT_PARAMETERS = 26_895_998_464
SMALL_SUBJECT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TODAY = datetime(2026, 9, 23)
"""Some chat templates print the date. They get this one, so that a prompt is the same on every day."""


class SubjectSpec(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    name: str = DEFAULT_SUBJECT
    revision: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    device: str | None = None

    @classmethod
    def take_from(cls, name: str, arguments: dict[str, Any]) -> "SubjectSpec":
        """Removes its own arguments, and leaves the rest for the reader."""
        own = {key: arguments.pop(key) for key in ("revision", "dtype", "device") if key in arguments}
        try:
            return cls(name=name, **own)
        except ValidationError as error:
            raise BenchError(f"Bad model argument {explain(error)}.") from error
