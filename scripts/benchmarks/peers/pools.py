"""Python's process pools on the library suites' work: pools.py WORK POOL prints one figure."""

import collections
import datetime
import functools
import importlib.metadata
import multiprocessing
import os
import platform
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import Any, Protocol

import pebble

WORKERS = 2


def echo(value: Any) -> Any:
    return value


def echo_or_die(value: dict[str, int]) -> dict[str, int]:
    if value["N"] % 10 == 9:
        os.kill(os.getpid(), signal.SIGKILL)
    return value


def report_and_hang(path: str) -> None:
    with open(path, "w") as file:
        file.write(repr(time.monotonic()))
    time.sleep(60)


class Contender(Protocol):
    def submit(self, value: Any) -> Callable[[], Any]: ...
    def completed(self, values: list[Any]) -> Iterable[Any]: ...
    def map(self, values: list[Any]) -> list[Any]: ...
    def stop(self) -> None: ...


class Pool:
    method = "fork"

    def __init__(self) -> None:
        self.pool = multiprocessing.get_context(self.method).Pool(WORKERS)

    def submit(self, value: Any) -> Callable[[], Any]:
        return self.pool.apply_async(echo, (value,)).get

    def completed(self, values: list[Any]) -> Iterable[Any]:
        return self.pool.imap_unordered(echo, values)

    def map(self, values: list[Any]) -> list[Any]:
        return self.pool.map(echo, values)

    def stop(self) -> None:
        self.pool.terminate()
        self.pool.join()


class ForkServer(Pool):
    """Pool as it is by default from Python 3.14 on. The server stays up between pools."""

    method = "forkserver"


class ProcessPoolExecutor:
    def __init__(self) -> None:
        self.pool: Any = futures.ProcessPoolExecutor(WORKERS)

    def future(self, value: Any) -> Any:
        return self.pool.submit(echo, value)

    def submit(self, value: Any) -> Callable[[], Any]:
        result: Callable[[], Any] = self.future(value).result
        return result

    def completed(self, values: list[Any]) -> Iterable[Any]:
        return (f.result() for f in futures.as_completed([self.future(v) for v in values]))

    def map(self, values: list[Any]) -> list[Any]:
        return list(self.pool.map(echo, values, chunksize=len(values) // (4 * WORKERS)))

    def stop(self) -> None:
        self.pool.shutdown()


class Pebble(ProcessPoolExecutor):
    def __init__(self) -> None:
        self.pool = pebble.ProcessPool(WORKERS)

    def future(self, value: Any, function: Callable[[Any], Any] = echo, timeout: float = 10) -> Any:
        return self.pool.schedule(function, (value,), timeout=timeout)

    def map(self, values: list[Any]) -> list[Any]:
        return list(self.pool.map(echo, values, chunksize=len(values) // (4 * WORKERS)).result())

    def stop(self) -> None:
        self.pool.stop()
        self.pool.join()


class Mpire:
    """It takes a dict as keyword arguments, so each value goes in a tuple."""

    def __init__(self) -> None:
        # Imported here, so that the other pools do not fork a larger process.
        self.pool = importlib.import_module("mpire").WorkerPool(WORKERS, keep_alive=True)

    def submit(self, value: Any) -> Callable[[], Any]:
        result: Callable[[], Any] = self.pool.apply_async(echo, (value,)).get
        return result

    def completed(self, values: list[Any]) -> Iterable[Any]:
        return list(self.pool.imap_unordered(echo, [(v,) for v in values], chunk_size=1))

    def map(self, values: list[Any]) -> list[Any]:
        # Workers that have run a function by apply_async fail to run the same one by map.
        return list(self.pool.map(functools.partial(echo), [(v,) for v in values], n_splits=4 * WORKERS))

    def stop(self) -> None:
        self.pool.terminate()


def tiny(count: int) -> list[dict[str, int]]:
    return [{"N": n} for n in range(count)]


def check(holds: bool) -> None:
    if not holds:
        sys.exit("wrong answer")


def completed(pool: Contender) -> float:
    values = tiny(30_000 if isinstance(pool, Pool) else 5_000)
    began = time.perf_counter()
    results = list(pool.completed(values))
    seconds = time.perf_counter() - began
    check(sorted(results, key=lambda v: v["N"]) == values)
    return len(values) / seconds


def mapped(pool: Contender, values: list[Any]) -> float:
    began = time.perf_counter()
    results = pool.map(values)
    seconds = time.perf_counter() - began
    check(results == values)
    return len(values) / seconds


def records(count: int) -> list[dict[str, Any]]:
    now = datetime.datetime.now(datetime.UTC)
    return [
        {
            "Name": f"web{n:06}.example.com",
            "At": now + datetime.timedelta(seconds=n),
            "Scores": [n + i / 7 for i in range(20)],
            "Labels": {"rack": f"r{n % 100}", "role": "web"},
        }
        for n in range(count)
    ]


def trip(pool: Contender) -> float:
    times = []
    for value in tiny(2_000):
        began = time.perf_counter()
        result = pool.submit(value)()
        times.append(time.perf_counter() - began)
        check(result == value)
    return statistics.median(times) * 1e6


def large(pool: Contender, size: int, count: int, most: int) -> float:
    value = os.urandom(size)
    in_flight: collections.deque[Callable[[], Any]] = collections.deque()
    began = time.perf_counter()
    for _ in range(count):
        in_flight.append(pool.submit(value))
        if len(in_flight) == most:
            check(in_flight.popleft()() == value)
    for result in in_flight:
        check(result() == value)
    return count / (time.perf_counter() - began)


def crash(pool: Pebble) -> float:
    values = tiny(200)
    began = time.perf_counter()
    for value, future in [(v, pool.future(v, echo_or_die)) for v in values]:
        if value["N"] % 10 == 9:
            check(isinstance(future.exception(), pebble.ProcessExpired))
        else:
            check(future.result() == value)
    return len(values) / (time.perf_counter() - began)


def late(pool: Pebble) -> float:
    timeout, lateness = 0.1, []
    with tempfile.NamedTemporaryFile("r") as file:
        for _ in range(7):
            error = pool.future(file.name, report_and_hang, timeout).exception()
            now = time.monotonic()
            check(isinstance(error, TimeoutError))
            file.seek(0)
            lateness.append(now - float(file.read()) - timeout)
    return statistics.median(lateness) * 1e3


def start(kind: Callable[[], Contender]) -> float:
    times = []
    for _ in range(3 if kind in (Pebble, Mpire) else 21):
        began = time.perf_counter()
        pool = kind()
        check(pool.submit({"N": 1})() == {"N": 1})
        pool.stop()
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e3


KINDS: dict[str, Callable[[], Contender]] = {
    "Pool": Pool,
    "forkserver": ForkServer,
    "ProcessPoolExecutor": ProcessPoolExecutor,
    "pebble": Pebble,
    "mpire": Mpire,
}

WORKS: dict[str, Callable[[Any], float]] = {
    "completed": completed,
    "map": lambda pool: mapped(pool, tiny(500_000)),
    "records": lambda pool: mapped(pool, records(100_000)),
    "trip": trip,
    "1m": lambda pool: large(pool, 1 << 20, 300, 8),
    "64m": lambda pool: large(pool, 64 << 20, 6, 2),
    "crash": crash,
    "late": late,
}


def main(work: str, name: str = "") -> str | float:
    if work == "version":
        versions = ", ".join(f"{p} {importlib.metadata.version(p)}" for p in ("pebble", "mpire"))
        return f"Python {platform.python_version()} ({multiprocessing.get_start_method()}), {versions}"
    if work == "start":
        return start(KINDS[name])
    pool = KINDS[name]()
    try:
        for value in tiny(100):
            check(pool.submit(value)() == value)
        return WORKS[work](pool)
    finally:
        pool.stop()


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
