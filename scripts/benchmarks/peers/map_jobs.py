"""The map suite's job, which doubles a number, in each form that a contender needs.

map_jobs.py [die] answers the lines of stdin, and map_jobs.py [die] NUMBER answers one.
With "die", every tenth job segfaults.
"""

import os
import sys

SIGSEGV = 11  # importing signal would double the start-up that xargs pays for each job


def double(line: str) -> str:
    return str(2 * int(line))


def double_value(number: int) -> int:
    return 2 * number


def double_or_die(line: str) -> str:
    if int(line) % 10 == 9:
        if sys.argv[-1] == line:  # xargs would stop at the first command that a signal kills
            os._exit(1)
        os.kill(os.getpid(), SIGSEGV)
    return double(line)


def main() -> None:
    function = double_or_die if "die" in sys.argv else double
    if sys.argv[-1].isdigit():
        sys.stdout.write(function(sys.argv[-1]) + "\n")  # in one piece, since xargs lets outputs mix
        return
    for line in sys.stdin:
        print(function(line))


if __name__ == "__main__":
    main()
