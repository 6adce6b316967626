"""Ending the processes that this one has started, however it started them."""

import contextlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class _Process(NamedTuple):
    id: int
    parent: int
    group: int


def end_offspring(starter: int) -> None:
    """Kills all descendants, and the orphans in the process group that this process leads.

    `starter` is this process's first parent. Its other children may be in the group too, as the
    rest of a shell's pipeline is, and are spared.
    """
    own = os.getpid()
    others = [it for it in _processes() if it.id != own]
    found = {it.id for it in others if it.group == own and it.parent != starter}
    # A framework's sandbox or tool server often has a group of its own.
    while more := {it.id for it in others if it.parent == own or it.parent in found} - found:
        found |= more
    for process in found:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(process, signal.SIGKILL)


def _processes() -> Iterator[_Process]:
    for folder in Path("/proc").glob("[0-9]*"):
        # It may have ended since it was listed.
        with contextlib.suppress(OSError):
            # The fields follow the program's name, which may hold any byte.
            fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            yield _Process(int(folder.name), parent=int(fields[1]), group=int(fields[2]))
