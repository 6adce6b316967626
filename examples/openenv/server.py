"""An OpenEnv server with a game: find a number from 1 to 9 in three guesses."""

import os
import random
import re
import socket
import sys
from typing import Any

# OpenEnv imports Gradio and the model hub's client, and both read this as they load.
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import uvicorn
from openenv.core import Action, Environment, Observation, State, create_fastapi_app

GUESSES = 3


class Guess(Action):
    text: str


class Hint(Observation):
    text: str


class Guessing(Environment):
    """Each WebSocket gets an instance of its own."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self) -> None:
        super().__init__()
        self.reset()

    def reset(self, seed: int | None = None, episode_id: str | None = None, **_: Any) -> Hint:
        self.secret = random.Random(seed).randint(1, 9)
        self.progress = State(episode_id=episode_id)
        return Hint(text="Guess my number from 1 to 9. Say only a digit.")

    def step(self, action: Guess, timeout_s: float | None = None, **_: Any) -> Hint:
        self.progress.step_count += 1
        is_last = self.progress.step_count == GUESSES
        digit = re.search("[1-9]", action.text)
        if digit is None:
            return Hint(text="Say a digit.", reward=-0.2, done=is_last)
        guess = int(digit[0])
        if guess == self.secret:
            return Hint(text="Right.", reward=1.0, done=True)
        return Hint(text="Higher." if guess < self.secret else "Lower.", reward=-0.1, done=is_last)

    @property
    def state(self) -> State:
        return self.progress


if __name__ == "__main__":
    # By default a server takes one session, and every episode in flight needs its own.
    app = create_fastapi_app(Guessing, Guess, Hint, max_concurrent_envs=1024)
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=1024)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
