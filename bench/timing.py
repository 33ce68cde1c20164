"""Fair timing of rivals on a noisy machine."""

import os
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

Key = TypeVar("Key")


def program(name: str) -> str:
    """The path of a program in the build."""
    return str(Path(os.environ.get("EBB_BUILD_DIR", Path(__file__).parents[1] / "build")) / name)


def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next(
        (line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "unknown"
    )


def _others_are_running() -> bool:
    for task in Path("/proc/self/task").iterdir():
        try:
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
        except OSError:  # The thread has just ended.
            continue
        if state == "R" and int(task.name) != threading.get_native_id():
            return True
    return False


def settle(timeout: float = 1.0) -> None:
    """Waits until this process's other threads sleep: a pool that spins on would slow the next contestant."""
    deadline = time.perf_counter() + timeout
    while _others_are_running() and time.perf_counter() < deadline:
        time.sleep(0.001)


def _time_calls(function: Callable[[], object], seconds: float) -> list[float]:
    times: list[float] = []
    now = time.perf_counter()
    deadline = now + seconds
    while now < deadline or not times:
        start = now
        function()
        now = time.perf_counter()
        times.append(now - start)
    return times


def _turn(function: Callable[[], object], seconds: float) -> float:
    settle()
    _time_calls(function, seconds / 4)  # Fills the caches, and lets woken threads find cores of their own.
    return statistics.median(_time_calls(function, seconds * 3 / 4))


def take_turns(
    functions: Mapping[Key, Callable[[], object]], seconds: float, rounds: int
) -> dict[Key, list[float]]:
    """The seconds per call in each round. Each function gets about `seconds`, in rotating turns."""
    keys = list(functions)
    times: dict[Key, list[float]] = {key: [] for key in keys}
    for index in range(rounds):
        first = index % len(keys)
        for key in keys[first:] + keys[:first]:
            times[key].append(_turn(functions[key], seconds / rounds))
    return times


def interleave(
    functions: Mapping[Key, Callable[[], object]], seconds: float = 1.0, rounds: int = 5
) -> dict[Key, float]:
    """The median of each function's turns."""
    return {key: statistics.median(times) for key, times in take_turns(functions, seconds, rounds).items()}
