"""Python's pools on the map suite's job: map_pools.py POOL answers the lines of stdin."""

import multiprocessing
import sys

from map_jobs import double

WORKERS = 2


def main() -> None:
    if sys.argv[1] == "pebble":
        import pebble

        with pebble.ProcessPool(WORKERS) as pool:
            print("\n".join(pool.map(double, sys.stdin, timeout=10).result()))
    else:
        with multiprocessing.Pool(WORKERS) as plain:
            print("\n".join(plain.imap_unordered(double, sys.stdin)))


if __name__ == "__main__":
    main()
