import faulthandler
import json
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest

# A shell starts a background job with SIGINT ignored, and Python would leave it so.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def a_hang_fails():
    faulthandler.dump_traceback_later(300, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def data():
    return Path(__file__).parents[2] / "data"


class Program:
    """keepfed's side of the line protocol."""

    def __init__(self, process):
        self.process = process
        # Whatever a banner has left on the first line, `ready` gets one of its own.
        self.process.stdout.readline()
        assert self.reply() == {"ready": 1}

    def send(self, kind, episode, **fields):
        print(json.dumps({"type": kind, "episode": episode, **fields}), file=self.process.stdin)
        self.process.stdin.flush()

    def reply(self):
        return json.loads(self.process.stdout.readline())

    def reset(self, episode, answer="", **data):
        messages = [{"role": "user", "content": "2+2?"}]
        known = {"seed": 5, "member": 1, "held_out": False, "messages": messages}
        self.send("reset", episode, answer=answer, data=data, **known)
        return self.reply()

    def say(self, episode, text):
        self.send("step", episode, text=text, cut_short=False, last=False)

    def step(self, episode, text):
        self.say(episode, text)
        return self.reply()


@contextmanager
def _running(*arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *arguments], process_group=0, **pipes) as process:
        try:
            yield Program(process)
        finally:
            process.kill()


@pytest.fixture
def running():
    return _running


@pytest.fixture
def serving():
    return lambda source: _running("-c", "import keepfed\n" + textwrap.dedent(source))
