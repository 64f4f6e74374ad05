"""This module checks the arguments of our readers, whether they come from `-M` or from Python."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, ValidationError, validate_call

from workspacebench._util.errors import BenchError, explain

Init = TypeVar("Init", bound=Callable[..., None])


def checked(init: Init) -> Init:
    validated = validate_call(config=ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True))(init)

    @wraps(init)
    def build(reader: Any, /, *arguments: Any, **options: Any) -> None:
        try:
            validated(reader, *arguments, **options)
        except ValidationError as error:
            name = getattr(reader, "name", type(reader).__name__)
            raise BenchError(f"Bad option of the reader {name}: {explain(error)}.") from error

    return cast(Init, build)
