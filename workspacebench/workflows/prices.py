"""This module holds judges' prices: the user's, or else Inspect's. We know none of our own."""

from collections.abc import Iterable
from pathlib import Path

import yaml
from inspect_ai.model import ModelCost, get_model_info
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from workspacebench._util.errors import BenchError, explain
from workspacebench._util.storage import read_text

FORMAT = (
    "It maps each model's name to `input`, `output`, `input_cache_write` and `input_cache_read`, in dollars a million "
    "tokens."
)
_MAX_BYTES = 2**22


class _Price(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    input_cache_write: float = Field(ge=0)
    input_cache_read: float = Field(ge=0)


def find_prices(models: Iterable[str], file: str | Path | None) -> dict[str, ModelCost]:
    """Return the prices of those of `models` whose price is known."""
    given = {} if file is None else _read_prices(Path(file).expanduser())
    found = {name: given.get(name.lower()) or getattr(get_model_info(name), "cost", None) for name in models}
    return {name: price for name, price in found.items() if price is not None}


def _read_prices(path: Path) -> dict[str, ModelCost]:
    text = read_text(path)
    if len(text) > _MAX_BYTES:
        raise BenchError(f"{path} is larger than a cost file may be ({_MAX_BYTES // 2**20} MiB).")
    try:
        # YAML takes JSON too, but not the tabs with which editors indent it.
        document = yaml.safe_load(text.replace("\t", "  "))
    except (yaml.YAMLError, RecursionError) as error:
        raise BenchError(f"{path} is not valid YAML or JSON: {' '.join(str(error).split())}") from error
    if not isinstance(document, dict) or not all(isinstance(each, dict) for each in document.values()):
        raise BenchError(f"{path} is not a cost file. {FORMAT}")
    prices = {}
    for name, fields in document.items():
        try:
            price = _Price.model_validate({str(field).strip().lower(): value for field, value in fields.items()})
        except ValidationError as error:
            raise BenchError(f"{path}, {name}: {explain(error)}. {FORMAT}") from error
        prices[str(name).strip().lower()] = ModelCost(**price.model_dump())
    return prices
