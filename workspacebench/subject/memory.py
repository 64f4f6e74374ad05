"""This module fits the subject, and its batches, into the memory at hand."""

import gc
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import psutil
import torch

from workspacebench._util.errors import BenchError, TooLarge
from workspacebench.subject.spec import SMALL_SUBJECT

logger = logging.getLogger(__name__)

_GIB = 2**30
_WORKING_ROOM = 1.1

Request = TypeVar("Request")
Reply = TypeVar("Reply")


def choose_device(requested: str | None) -> torch.device:
    """A CUDA device without an index stands for every GPU present."""
    present = torch.accelerator.current_accelerator(check_available=True)
    if requested is None:
        return torch.device(present.type if present else "cpu")
    try:
        device = torch.device(requested)
    except RuntimeError as error:
        raise BenchError(f"Unknown device {requested!r}. Use cpu, mps, cuda, or one GPU such as cuda:1.") from error
    usable = present and device.type == present.type and (device.index or 0) < torch.accelerator.device_count()
    if device.type not in ("cpu", "meta") and not usable:
        raise BenchError(f"This machine has no device {requested!r}. Leave `device` out to use what it has.")
    return device


def capacity(device: torch.device) -> int:
    if device.type == "meta":
        return sys.maxsize
    if device.type == "cuda":
        indices = range(torch.cuda.device_count()) if device.index is None else [device.index]
        return sum(torch.cuda.get_device_properties(index).total_memory for index in indices)
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return psutil.virtual_memory().total


def require_room(name: str, parameters: int, dtype: torch.dtype, device: torch.device) -> int:
    """Return the bytes that the weights leave free."""
    needed, present = parameters * dtype.itemsize * _WORKING_ROOM, capacity(device)
    if needed <= present:
        return present - parameters * dtype.itemsize
    halve = ", halve the need with dtype=bfloat16" if dtype.itemsize > 2 and needed / 2 <= present else ""
    raise BenchError(
        f"{name} needs about {needed / _GIB:.0f} GiB in {str(dtype).removeprefix('torch.')}, and this machine has "
        f"{present / _GIB:.0f} GiB on {device}. No weights were downloaded. Use a machine with more GPU memory{halve}, "
        f"or choose a smaller subject: -M subject={SMALL_SUBJECT} (--subject, for workspacebench commands)."
    )


def is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an exception class for it.
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError)
        and any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    )


class Budget:
    """This is the size of a batch, which halves for good whenever memory runs out."""

    def __init__(self, size: int, unit: str) -> None:
        self.size = size
        self.unit = unit

    def run(
        self,
        requests: Sequence[Request],
        cost: Callable[[Sequence[Request]], int],
        compute: Callable[[Sequence[Request]], Reply],
    ) -> Iterator[tuple[Sequence[Request], Reply]]:
        """Yield each batch of consecutive requests with its result. A request above the budget runs alone."""
        start = 0
        while start < len(requests):
            end = start + 1
            while end < len(requests) and cost(requests[start : end + 1]) <= self.size:
                end += 1
            batch = requests[start:end]
            try:
                reply = compute(batch)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            else:
                yield batch, reply
                start = end
                continue
            # Outside the handler, where the traceback no longer holds the failed batch's tensors.
            self._shrink(cost(batch), alone=len(batch) == 1)

    def _shrink(self, failed_size: int, *, alone: bool) -> None:
        gc.collect()
        torch.cuda.empty_cache()
        if alone:
            raise TooLarge(
                f"Memory ran out on a single request of {failed_size:,} {self.unit}. "
                "Free memory on the device, add a GPU, or use a smaller subject."
            )
        self.size = max(1, failed_size // 2)
        logger.warning("Memory ran out; going on with batches of %d %s.", self.size, self.unit)
