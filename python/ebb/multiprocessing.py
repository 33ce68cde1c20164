"""Python's `multiprocessing`, and `spawn`. A tensor that is sent to another process is shared with it."""

import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any

from ebb._methods.storage import share_when_sent
from ebb._types import Error
from ebb.nn.parameter import Buffer, Parameter

__all__ = ["spawn"]

share_when_sent(Parameter, Buffer)


def spawn(
    fn: Callable[..., object],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Calls `fn(i, *args)` in each of `nprocs` processes. If one fails, the others are ended."""
    if not join:
        raise Error("spawn: join=False is not supported")
    context: Any = multiprocessing.get_context(start_method)
    running = {}
    try:
        for i in range(nprocs):
            process = context.Process(target=fn, args=(i, *args), daemon=daemon)
            process.start()
            running[process.sentinel] = (i, process)
        while running:
            i, process = running.pop(wait(list(running))[0])
            process.join()
            if process.exitcode:
                raise Error(f"spawn: process {i} ended with exit code {process.exitcode}")
    finally:
        for _, process in running.values():
            process.kill()
            process.join()


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(multiprocessing, name)
