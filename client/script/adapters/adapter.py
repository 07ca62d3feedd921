"""Serves one function of a Python file to bossworker: adapter FILE FUNCTION.

Requests come on descriptor 3 and replies go to 4, as frames: a kind, a size in
four bytes, and the data. Modules are imported only once they are needed, since
every crash costs a new start.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Callable, Coroutine
    from typing import Any

REQUESTS, REPLIES, HEADER = 3, 4, 5
TEXT, JSON, BYTES, READY, RAISED = b"t", b"j", b"b", b"r", b"e"


def load(path: str, name: str) -> Callable[[Any], Any]:
    """Runs the file as a module, so that its __main__ block does not run."""
    path = os.path.abspath(path)
    sys.argv = [path]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    stem = os.path.splitext(os.path.basename(path))[0]
    module = type(sys)(stem + "_" if stem in sys.modules else stem)
    module.__file__ = path
    sys.modules[module.__name__] = module
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec", dont_inherit=True)
    exec(code, vars(module))
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        raise LookupError("the file has no function " + name)
    function: Callable[[Any], Any] = found
    return function


class Values:
    """Converts arguments and results, with helpers that it makes on first use."""

    def __init__(self) -> None:
        self.loads: Callable[[str], Any] | None = None
        self.dumps: Callable[[Any], str] | None = None
        self.loop: AbstractEventLoop | None = None

    def argument(self, kind: bytes, data: bytes) -> Any:
        if kind == BYTES:
            return data
        if self.loads is None:
            import json

            self.loads = json.loads
        return self.loads(data.decode("utf-8", "surrogateescape"))

    def reply(self, result: Any) -> tuple[bytes, bytes]:
        if isinstance(result, str):
            return TEXT, result.encode("utf-8", "surrogateescape")
        if isinstance(result, (bytes, bytearray)):
            return TEXT, bytes(result)
        if type(result) is int:
            return JSON, b"%d" % result
        if hasattr(type(result), "__await__"):
            return self.reply(self.wait(result))
        if self.dumps is None:
            import json

            self.dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=plain).encode
        # A byte that was not UTF-8 becomes an escape, as json itself would write it.
        return JSON, self.dumps(result).encode("utf-8", "backslashreplace")

    def wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        if self.loop is None:
            import asyncio

            self.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)
        return self.loop.run_until_complete(coroutine)


def plain(value: Any) -> Any:
    """Converts a dataclass, or a value of NumPy's, for the JSON encoder."""
    if hasattr(type(value), "__dataclass_fields__"):
        import dataclasses

        return dataclasses.asdict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError("the result holds a " + type(value).__name__ + ", which JSON cannot")


def describe(error: BaseException) -> bytes:
    import traceback

    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    report = "".join(traceback.format_exception(type(error), error, frames))
    try:
        detail = str(error)
    except Exception:
        detail = ""
    message = type(error).__name__ + (": " + detail if detail else "")
    return (message.replace("\0", " ") + "\0" + report).encode("utf-8", "backslashreplace")


def send(kind: bytes, data: bytes) -> None:
    frame = kind + len(data).to_bytes(4, "big") + data
    sent = os.write(REPLIES, frame)
    while sent < len(frame):
        sent += os.write(REPLIES, memoryview(frame)[sent:])


def serve(function: Callable[[Any], Any]) -> None:
    values = Values()
    forked: list[bool] = []
    os.register_at_fork(after_in_child=lambda: forked.append(True))
    with open(REQUESTS, "rb") as requests:
        read = requests.read
        while True:
            header = read(HEADER)
            if len(header) < HEADER:
                return
            kind, data = header[:1], read(int.from_bytes(header[1:], "big"))
            try:
                argument = data.decode("utf-8", "surrogateescape") if kind == TEXT else values.argument(kind, data)
                kind, data = values.reply(function(argument))
            except BaseException as error:
                if forked:
                    raise
                kind, data = RAISED, describe(error)
            if forked:  # only the process that got the request may answer it
                return
            send(kind, data)


def main() -> None:
    if sys.path[0] == "":  # under -c; a script does not import from the current directory
        del sys.path[0]
    import faulthandler

    faulthandler.enable()
    os.set_inheritable(REQUESTS, False)
    os.set_inheritable(REPLIES, False)
    try:
        function = load(sys.argv[1], sys.argv[2])
    except BaseException as error:
        send(RAISED, describe(error))
        return
    send(READY, b"")
    serve(function)


main()
