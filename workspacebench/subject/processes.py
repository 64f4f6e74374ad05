"""This module shares a fit among the processes of `accelerate launch`. Alone, all of this does nothing."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from workspacebench.subject.spec import SubjectSpec
from workspacebench.subject.subject import Subject

T = TypeVar("T")


@dataclass(frozen=True)
class Processes:
    index: int = 0
    count: int = 1

    @classmethod
    def launched(cls) -> "Processes":
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return cls()
        state = PartialState(cpu=not torch.cuda.is_available())
        return cls(state.process_index, state.num_processes)

    @property
    def is_main(self) -> bool:
        return self.index == 0

    def placed(self, spec: SubjectSpec | Subject) -> SubjectSpec | Subject:
        """Each process holds a whole subject on its own device."""
        if self.count == 1 or isinstance(spec, Subject) or spec.device is not None:
            return spec
        return spec.model_copy(update={"device": str(PartialState().device)})

    def share(self, units: Sequence[T]) -> Sequence[T]:
        return units[self.index :: self.count]

    def joined(self, share: Sequence[T]) -> list[T]:
        """Undo `share`, and return all processes' results, in the order of the units."""
        shares = [share] if self.count == 1 else gather_object([share])
        return [shares[index % self.count][index // self.count] for index in range(sum(map(len, shares)))]

    def total(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.count == 1:
            return tensor
        summed = tensor.detach().to(PartialState().device, copy=True, memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(summed)
        return summed.to(tensor.device)

    def sum_gradients(self, parameters: Iterable[torch.Tensor]) -> None:
        for parameter in parameters if self.count > 1 else ():
            parameter.grad = self.total(torch.zeros_like(parameter) if parameter.grad is None else parameter.grad)

    def wait(self) -> None:
        self.total(torch.zeros(1))
