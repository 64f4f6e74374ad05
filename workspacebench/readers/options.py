"""Checking the options that `-M` hands to a built-in reader."""

from pydantic import ConfigDict, validate_call

checked = validate_call(config=ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True))
