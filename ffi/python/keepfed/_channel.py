"""The standard streams of a program that keepfed starts, and that program's end."""

import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

PROTOCOL = 1
# Later failures are only counted, by the learner.
TRACEBACKS = 3
CLOSING_SECONDS = 3


class Channel:
    """Takes over standard input and output, and makes SIGTERM a normal exit."""

    def __init__(self) -> None:
        # From here on, neither a print() nor a tool's own child process can disturb the protocol.
        self.input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(line_buffering=True)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        self._lock = threading.Lock()
        self._failures = 0
        # A banner may have left its line open.
        self._write(b"\n")

    def requests(self) -> Iterator[Json]:
        """Says that the program is ready, and reads until keepfed has gone."""
        self.send({"ready": PROTOCOL})
        for line in self.input:
            # The last line is cut if keepfed was killed as it wrote.
            if not line.endswith(b"\n"):
                break
            yield json.loads(line)
        # SIGTERM follows at once, and must not strike the code that closes the episodes.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def send(self, value: Any) -> None:
        # A tool's bytes may not have been text.
        self._write(json.dumps(value, ensure_ascii=False).encode(errors="replace") + b"\n")

    def show_failure(self, traceback: str) -> None:
        self._failures += 1
        if self._failures <= TRACEBACKS:
            sys.stderr.write(traceback)

    def _write(self, line: bytes) -> None:
        with self._lock:
            try:
                self._output.write(line)
                self._output.flush()
            except BrokenPipeError:
                # keepfed has gone, and the episodes are still to be closed.
                os.dup2(os.open(os.devnull, os.O_WRONLY), self._output.fileno())


def start_closing() -> None:
    """Gives this process `CLOSING_SECONDS` to live, so that a tool that hangs cannot keep it."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(CLOSING_SECONDS)
