"""Watches a training command from outside, so that both sides are timed by the same clock."""

import json
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

POLL_SECONDS = 0.02
# Summing a process's pages takes milliseconds for each gigabyte, on the cores that it needs.
MEMORY_POLL_SECONDS = 1.0

Metrics = dict[str, Any]


class TrainingRun:
    """A command that writes `folder/metrics.jsonl`. It is killed at the end of a `with` block."""

    def __init__(self, command: list[str], folder: Path, environment: Mapping[str, str]) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.log = folder.with_suffix(".log")
        self.lines_read = 0
        self.peak_bytes = 0
        self.started = time.perf_counter()
        self.memory_seen = self.started
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.send(signal.SIGKILL)
        self.process.wait()
        for weights in self.folder.rglob("*.safetensors"):
            weights.unlink()

    def processes(self) -> list[psutil.Process]:
        if self.process.poll() is not None:
            return []
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def send(self, number: signal.Signals) -> None:
        processes = self.processes()
        # keepfed restarts an actor that it sees stopped, so the learner stops first and wakes last.
        for process in reversed(processes) if number == signal.SIGCONT else processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def is_stopped(self) -> bool:
        return psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED

    def stop(self) -> None:
        self.send(signal.SIGSTOP)
        # The signal takes a moment to arrive.
        while self.process.poll() is None and not self.is_stopped():
            time.sleep(POLL_SECONDS)

    def sample_memory(self) -> None:
        """Sums proportional set sizes, in which a shared page counts once."""
        total = 0
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        self.peak_bytes = max(self.peak_bytes, total)
        self.memory_seen = time.perf_counter()

    def next_metrics(self, watch_memory: bool = False) -> Metrics:
        """Waits for the line of the next step or evaluation."""
        path = self.folder / "metrics.jsonl"
        while True:
            has_ended = self.process.poll() is not None
            whole_lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
            if len(whole_lines) > self.lines_read:
                self.lines_read += 1
                return json.loads(whole_lines[self.lines_read - 1])
            if has_ended:
                sys.exit(f"{self.log.read_text()[-2000:]}\nthe run ended early: see {self.log}")
            if watch_memory and time.perf_counter() - self.memory_seen > MEMORY_POLL_SECONDS:
                self.sample_memory()
            time.sleep(POLL_SECONDS)
