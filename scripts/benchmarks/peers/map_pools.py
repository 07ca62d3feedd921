"""Python's pools on the map suite's job: map_pools.py POOL answers the lines of stdin."""

import multiprocessing
import sys

from map_jobs import double

WORKERS = 2


def main() -> None:
    if sys.argv[1] == "pebble":
        import pebble

        with pebble.ProcessPool(WORKERS) as pool:
            futures = [pool.schedule(double, (line,), timeout=10) for line in sys.stdin]
            print("\n".join(future.result() for future in futures))
    else:
        with multiprocessing.Pool(WORKERS) as plain:
            print("\n".join(plain.imap_unordered(double, sys.stdin)))


if __name__ == "__main__":
    main()
