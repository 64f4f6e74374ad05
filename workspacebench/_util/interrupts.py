"""This module lets the first Ctrl-C wait for work that is already paid for."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def deferring_interrupt(defers: Callable[[], bool]) -> Iterator[None]:
    """At the first Ctrl-C, ask `defers`. If it agrees, the interrupt is raised only when the block ends."""
    previous, has_come = signal.getsignal(signal.SIGINT), False
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal has_come
        has_come = True
        signal.signal(signal.SIGINT, previous)
        if not defers():
            previous(number, frame)

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        # Inspect swallows an interrupt, and the next reader's turn would then begin.
        if has_come:
            raise KeyboardInterrupt
