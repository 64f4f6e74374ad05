"""The one thread that touches model weights. It batches whatever concurrent callers have asked for."""

import atexit
import queue
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch

Request = TypeVar("Request")
Reply = TypeVar("Reply")
Job = Callable[[Sequence[Request]], Iterable[tuple[Sequence[Request], Sequence[Reply]]]]
"""Takes many requests, and yields each finished batch of them with its replies."""

_QUIET_SECONDS = 0.05
_LONGEST_WAIT_SECONDS = 2.0
_WIND_DOWN_SECONDS = 30


class _Order(NamedTuple):
    job: Job[Any, Any]
    request: Any
    future: Future[Any]


class Worker:
    """nnsight is not thread-safe, and one large batch is faster than many small ones."""

    def __init__(self) -> None:
        self._orders: queue.SimpleQueue[_Order] = queue.SimpleQueue()
        self._busy = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="workspacebench-worker", daemon=True)
        self._thread.start()
        atexit.register(self._wind_down)

    def submit(self, job: Job[Request, Reply], request: Request) -> Future[Reply]:
        """Requests for the same `job` run together. They must hash by identity."""
        future: Future[Reply] = Future()
        if threading.current_thread() is self._thread:
            # A reader is asking. Queued, its request would wait for the very job that waits for it.
            _run(job, {request: future})
        else:
            self._orders.put(_Order(job, request, future))
        return future

    def _serve(self) -> None:
        while True:
            for job, futures in self._collect().items():
                with self._busy:
                    _run(job, futures)

    def _wind_down(self) -> None:
        """After Ctrl-C a batch may still be running, and Python aborts if it exits while a thread is inside torch."""

        def refuse(*_: object) -> None:
            raise RuntimeError("The program is ending.")

        torch.nn.modules.module.register_module_forward_pre_hook(refuse)
        self._busy.acquire(timeout=_WIND_DOWN_SECONDS)

    def _collect(self) -> dict[Job[Any, Any], dict[Any, Future[Any]]]:
        order = self._orders.get()
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        jobs: dict[Job[Any, Any], dict[Any, Future[Any]]] = {}
        while True:
            jobs.setdefault(order.job, {})[order.request] = order.future
            try:
                order = self._orders.get(timeout=_QUIET_SECONDS if time.monotonic() < deadline else 0)
            except queue.Empty:
                return jobs


def _run(job: Job[Any, Any], futures: dict[Any, Future[Any]]) -> None:
    try:
        wanted = [request for request, future in futures.items() if not future.cancelled()]
        for requests, replies in job(wanted) if wanted else ():
            for request, reply in zip(requests, replies, strict=True):
                if (future := futures.pop(request)).set_running_or_notify_cancel():
                    future.set_result(reply)
            if all(future.cancelled() for future in futures.values()):
                return
    except Exception as error:
        for future in futures.values():
            if future.set_running_or_notify_cancel():
                future.set_exception(error)


@cache
def worker() -> Worker:
    return Worker()
