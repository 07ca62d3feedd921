"""Python's process pools on the library suite's work: pools.py WORK POOL prints one figure."""

import collections
import concurrent.futures as futures
import multiprocessing
import os
import platform
import signal
import statistics
import sys
import tempfile
import time

import pebble

WORKERS = 2


def echo(value):
    return value


def echo_or_die(value):
    if value["N"] % 10 == 9:
        os.kill(os.getpid(), signal.SIGKILL)
    return value


def report_and_hang(path):
    with open(path, "w") as file:
        file.write(repr(time.monotonic()))
    time.sleep(60)


class Pool:
    def __init__(self):
        self.pool = multiprocessing.Pool(WORKERS)

    def submit(self, value):
        return self.pool.apply_async(echo, (value,)).get

    def completed(self, values):
        return self.pool.imap_unordered(echo, values)

    def map(self, values):
        return self.pool.map(echo, values)

    def stop(self):
        self.pool.terminate()
        self.pool.join()


class ProcessPoolExecutor:
    def __init__(self):
        self.pool = futures.ProcessPoolExecutor(WORKERS)

    def future(self, value):
        return self.pool.submit(echo, value)

    def submit(self, value):
        return self.future(value).result

    def completed(self, values):
        return (f.result() for f in futures.as_completed([self.future(v) for v in values]))

    def map(self, values):
        return list(self.pool.map(echo, values, chunksize=len(values) // (4 * WORKERS)))

    def stop(self):
        self.pool.shutdown()


class Pebble(ProcessPoolExecutor):
    def __init__(self):
        self.pool = pebble.ProcessPool(WORKERS)

    def future(self, value, function=echo, timeout=10):
        return self.pool.schedule(function, (value,), timeout=timeout)

    def map(self, values):
        return list(self.pool.map(echo, values, chunksize=len(values) // (4 * WORKERS)).result())

    def stop(self):
        self.pool.stop()
        self.pool.join()


def tiny(count):
    return [{"N": n} for n in range(count)]


def check(holds):
    if not holds:
        sys.exit("wrong answer")


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def completed(pool):
    values = tiny(30_000 if isinstance(pool, Pool) else 5_000)
    seconds, results = timed(lambda: list(pool.completed(values)))
    check(sorted(results, key=lambda v: v["N"]) == values)
    return len(values) / seconds


def mapped(pool):
    values = tiny(500_000)
    seconds, results = timed(lambda: pool.map(values))
    check(results == values)
    return len(values) / seconds


def trip(pool):
    times = []
    for value in tiny(2_000):
        seconds, result = timed(lambda: pool.submit(value)())
        check(result == value)
        times.append(seconds)
    return statistics.median(times) * 1e6


def large(pool):
    value, count, in_flight = os.urandom(1 << 20), 300, collections.deque()
    start = time.perf_counter()
    for _ in range(count):
        in_flight.append(pool.submit(value))
        if len(in_flight) == 8:
            check(in_flight.popleft()() == value)
    for result in in_flight:
        check(result() == value)
    return count / (time.perf_counter() - start)


def crash(pool):
    values = tiny(200)
    start = time.perf_counter()
    for value, future in [(v, pool.future(v, echo_or_die)) for v in values]:
        if value["N"] % 10 == 9:
            check(isinstance(future.exception(), pebble.ProcessExpired))
        else:
            check(future.result() == value)
    return len(values) / (time.perf_counter() - start)


def late(pool):
    timeout, lateness = 0.1, []
    with tempfile.NamedTemporaryFile("r") as file:
        for _ in range(7):
            error = pool.future(file.name, report_and_hang, timeout).exception()
            now = time.monotonic()
            check(isinstance(error, TimeoutError))
            file.seek(0)
            lateness.append(now - float(file.read()) - timeout)
    return statistics.median(lateness) * 1e3


def start(kind):
    def once():
        pool = kind()
        check(pool.submit({"N": 1})() == {"N": 1})
        pool.stop()

    return statistics.median(timed(once)[0] for _ in range(3 if kind is Pebble else 21)) * 1e3


def main(work, name=None):
    if work == "version":
        return f"Python {platform.python_version()} ({multiprocessing.get_start_method()}), pebble {pebble.__version__}"
    kind = {"Pool": Pool, "ProcessPoolExecutor": ProcessPoolExecutor, "pebble": Pebble}[name]
    if work == "start":
        return start(kind)
    pool = kind()
    try:
        check(len(list(pool.completed(tiny(100)))) == 100)
        return {"completed": completed, "map": mapped, "trip": trip, "large": large, "crash": crash, "late": late}[work](pool)
    finally:
        pool.stop()


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
