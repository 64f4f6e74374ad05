"""This is the one place that sets raw torch hooks.

Reading and editing the residual stream goes through nnsight, in `tracing`.

nnsight serves one forward pass, and must be asked for modules in the order in which they run. That rules these out:

- Shared prefixes, the Jacobian's constant opening and the R-lens's rules each wrap hundreds of modules inside the
  blocks, whose order differs between architectures.
- Generation packs the head's input at each of its steps, and a trace for every token would only add to their cost.
- Finding the final norm means learning that very order.
- A program that is ending stops the worker's batch from another thread.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn

Hook = Callable[..., Any]


@contextmanager
def hooked(modules: Iterable[nn.Module], *, before: Hook | None = None, after: Hook | None = None) -> Iterator[None]:
    with ExitStack() as hooks:
        for module in modules:
            if before is not None:
                hooks.enter_context(module.register_forward_pre_hook(before))
            if after is not None:
                hooks.enter_context(module.register_forward_hook(after))
        yield
