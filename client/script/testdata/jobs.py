import os
import signal
import sys
import time


def same(value):
    return value


def act(what):
    if what == "print":
        print("out")
        print("err", file=sys.stderr)
    if what == "raise":
        raise ValueError("no good")
    if what == "segfault":
        os.kill(os.getpid(), signal.SIGSEGV)
    if what == "hang":
        print("hanging")
        time.sleep(1000)
    if what.startswith("junk"):
        os.write(4, bytes.fromhex(what.split()[1]))
    return {"nothing": None, "text": "seven", "infinity": float("inf")}.get(what, os.getpid())
