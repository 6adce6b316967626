"""A function that plays one episode, as a program for `agent.command`."""

import asyncio
import atexit
import inspect
import json
import os
import resource
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NoReturn

from ._calling import SharedLoop, arguments, as_reward, known_at
from ._channel import CLOSING_SECONDS, Channel, Json, start_closing
from ._offspring import end_offspring

# Of the time for closing, cancelled episodes get the first third, and Python's exit the second.
CANCELLING_SECONDS = CLOSING_SECONDS / 3
EXITING_SECONDS = 2 * CLOSING_SECONDS / 3
OPEN_FILES = 65_536


def serve_agent(function: Callable[..., Any], threads: int = 256) -> NoReturn:
    """Plays the episodes that keepfed asks for, a call of `function` each, and then exits.

    The function calls the model at `base_url` with `api_key`, and returns a number or a dict of
    named numbers. Its parameters are filled by name: those two, `record` for the prompt's record,
    a column of that record, or `seed`, `member` or `held_out`. An `async` function plays any number
    of episodes at once, on one event loop. An ordinary one plays at most `threads`.

    Without `agent.persistent`, it plays the one record on standard input and prints the reward.
    `seed`, `member` and `held_out` are then unknown, and keep their default values.
    """
    if not callable(function) or inspect.isclass(function):
        raise TypeError("serve_agent() takes a function that plays one episode")
    if threads < 1:
        raise ValueError(f"serve_agent() needs at least one thread, not {threads}")
    is_persistent = os.environ.get("KEEPFED_PERSISTENT") == "1"
    if is_persistent and not _takes_key(function):
        raise TypeError(
            "with agent.persistent, each episode has a key of its own, and OPENAI_API_KEY is not "
            "it: give the function a parameter `api_key`, and pass that to its client"
        )

    starter = os.getppid()
    channel = Channel()
    player = _Player(function, channel, threads)
    try:
        if is_persistent:
            player.play_all()
        else:
            player.play_one()
    finally:
        start_closing()
        _leave_nothing_behind(starter, status=_exit_status(sys.exception()))
        player.cancel_all()
    sys.exit(0)


@dataclass
class _Episode:
    api_key: str
    task: asyncio.Task[None]


class _Player:
    """Only the loop's thread touches the episodes."""

    def __init__(self, function: Callable[..., Any], channel: Channel, threads: int) -> None:
        self._function = function
        self._channel = channel
        self._is_async = any(map(inspect.iscoroutinefunction, [function, type(function).__call__]))
        self._pool = ThreadPoolExecutor(threads)
        self._loop = SharedLoop()
        self._episodes: dict[int, _Episode] = {}
        # The loop holds its tasks weakly, and a cancelled one may still be cleaning up.
        self._tasks: set[asyncio.Task[Any]] = set()

    def play_all(self) -> None:
        # Each episode holds a connection, and the usual limit is 1,024 open files.
        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(OPEN_FILES, most)), most))
        for request in self._channel.requests():
            if request["type"] == "reset":
                self._loop.submit(self._open(request)).result()
            elif request["type"] == "close":
                self._loop.submit(self._close(request["episode"])).result()

    def play_one(self) -> None:
        try:
            base_url = os.environ["OPENAI_BASE_URL"]
            api_key = os.environ["OPENAI_API_KEY"]
        except KeyError as name:
            sys.exit(f"{name} is not set: name this program in agent.command, or set it yourself")
        record = json.loads(self._channel.input.readline().strip() or "null")
        if not isinstance(record, dict):
            sys.exit("standard input must hold the prompt's record, as a JSON object on one line")
        known = record | {"record": record, "base_url": base_url, "api_key": api_key}
        try:
            reward = self._loop.submit(self._play(known)).result()
        except Exception:  # noqa: BLE001 - it is shown, without the key
            sys.exit(self._without_keys(traceback.format_exc(), api_key).rstrip())
        self._channel.send(reward)

    def cancel_all(self) -> None:
        self._loop.submit(self._close_all()).result()
        self._pool.shutdown(wait=False, cancel_futures=True)

    async def _open(self, reset: Json) -> None:
        task = asyncio.create_task(self._answer(reset))
        self._episodes[reset["episode"]] = _Episode(reset["api_key"], task)

    async def _close(self, number: int) -> None:
        if episode := self._episodes.pop(number, None):
            episode.task.cancel()

    async def _close_all(self) -> None:
        self._episodes.clear()
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=CANCELLING_SECONDS)

    async def _answer(self, reset: Json) -> None:
        number = reset["episode"]
        api_key = reset["api_key"]
        ours = {"record": reset["data"], "base_url": reset["base_url"], "api_key": api_key}
        try:
            reply = {"reward": await self._play(known_at(reset) | ours), "done": True}
        # The function may raise CancelledError by itself, and its episode still needs a reply.
        except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001
            if number not in self._episodes:
                return
            self._channel.show_failure(self._without_keys(traceback.format_exc(), api_key))
            reply = {"error": self._without_keys(ascii(error), api_key)}
        if self._episodes.pop(number, None):
            self._channel.send({"episode": number, **reply})

    async def _play(self, known: Json) -> Any:
        if task := asyncio.current_task():
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        try:
            if self._is_async:
                result = self._call(known)
            else:
                result = await asyncio.wrap_future(self._pool.submit(self._call, known))
            if inspect.isawaitable(result):
                result = await result
        except (SystemExit, KeyboardInterrupt) as error:
            # Only the main thread hears of signals, so this is the function's mistake.
            raise RuntimeError(f"the function raised {error!r}") from error
        if result is None:
            raise TypeError("the function must return a number or a dict of numbers, not None")
        return as_reward(result)

    def _call(self, known: Json) -> Any:
        try:
            return self._function(**arguments(self._function, known))
        except StopIteration as error:
            # A future cannot carry this one, and would never be done.
            raise RuntimeError("the function raised StopIteration") from error

    def _without_keys(self, text: str, own_key: str) -> str:
        """A client that is shared by mistake names the key of another episode."""
        for key in filter(None, [own_key, *(it.api_key for it in self._episodes.values())]):
            text = text.replace(key, "<api_key>")
        return text


def _takes_key(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(it.name == "api_key" or it.kind == it.VAR_KEYWORD for it in parameters)


def _exit_status(ending: BaseException | None) -> int:
    is_normal = ending is None or (isinstance(ending, SystemExit) and not ending.code)
    return 0 if is_normal else 1


def _leave_nothing_behind(starter: int, status: int) -> None:
    """Python's exit waits for threads, and an episode's thread may be waiting for its child."""

    def exit_now() -> None:
        end_offspring(starter)
        os._exit(status)

    atexit.register(end_offspring, starter)
    timer = threading.Timer(EXITING_SECONDS, exit_now)
    timer.daemon = True
    timer.start()
