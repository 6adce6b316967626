"""Reward functions and environment classes as a program for `environment.command`."""

import inspect
import json
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NoReturn

from ._calling import SharedLoop, arguments, as_reward, known_at
from ._channel import Channel, Json, start_closing


def serve(*parts: Callable[..., Any], threads: int = 256) -> NoReturn:
    """Answers keepfed on the standard streams until it ends, and then exits.

    Give it reward functions, or one class. A function takes the model's text first and returns a
    number, a dict of named numbers, or None. Each episode gets its own instance of a class:
    `reset()` returns None, text to follow the prompt, or messages to replace it; `step(text)`
    returns `(observation, reward, done)`; and `close()`, if it has one, is called at the end.

    Other parameters are filled by name: a column of the prompt's record, or `prompt`, `messages`,
    `answer`, `seed`, `member`, `held_out`, `cut_short` or `last`. Any of these callables may be
    `async`. At most `threads` run at once; with 0, each runs on the main thread.
    """
    classes = [it for it in parts if inspect.isclass(getattr(it, "func", it))]
    if not parts or not all(map(callable, parts)) or (classes and len(parts) > 1):
        raise TypeError("serve() takes reward functions, or one class (not an instance of it)")
    if classes and not hasattr(getattr(classes[0], "func", classes[0]), "step"):
        raise TypeError("the class has no method `step`")

    server = _Server(classes[0] if classes else None, parts, Channel(), threads)
    try:
        server.run()
    finally:
        start_closing()
        server.close_all()
    sys.exit(0)


@dataclass
class _Episode:
    known: Json
    instance: Any = None
    is_resetting: bool = True
    is_closed: bool = False


class _Server:
    def __init__(
        self,
        make: Callable[[], Any] | None,
        rewards: Iterable[Callable[..., Any]],
        channel: Channel,
        threads: int,
    ) -> None:
        self._make = make
        self._rewards = list(rewards)
        self._channel = channel
        self._pool = ThreadPoolExecutor(threads) if threads else None
        self._episodes: dict[int, _Episode] = {}
        self._lock = threading.Lock()
        self._loop = SharedLoop()

    def run(self) -> None:
        for request in self._channel.requests():
            if request["type"] == "reset":
                self._episodes[request["episode"]] = _Episode(_known(request))
            if episode := self._episodes.get(request["episode"]):
                if self._pool:
                    self._pool.submit(self._handle, episode, request)
                else:
                    self._handle(episode, request)

    def close_all(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        for number, episode in list(self._episodes.items()):
            self._close(number, episode)

    def _handle(self, episode: _Episode, request: Json) -> None:
        number, reply = request["episode"], None
        try:
            if request["type"] == "reset":
                try:
                    reply = self._reset(episode)
                finally:
                    episode.is_resetting = False
            elif request["type"] == "step":
                reply = self._step(episode, request)
            elif request["type"] == "close":
                episode.is_closed = True
            if reply is not None:
                self._channel.send({"episode": number, **reply})
        except BaseException as error:
            # Only the main thread hears of signals. Elsewhere, sys.exit() is a tool's mistake.
            if not isinstance(error, Exception) and not self._pool:
                raise
            self._channel.show_failure(traceback.format_exc())
            reply = {"error": ascii(error), "done": True}
            self._channel.send({"episode": number, **reply})
        if episode.is_closed or (reply and reply.get("done")):
            self._close(number, episode)

    def _reset(self, episode: _Episode) -> Json:
        if self._make is None:
            return {}
        episode.instance = instance = self._make()
        first = self._call(instance.reset, episode.known) if hasattr(instance, "reset") else None
        # Gymnasium's has an `info` too.
        return _shown(first[0] if isinstance(first, tuple) and len(first) == 2 else first)

    def _step(self, episode: _Episode, request: Json) -> Json:
        known = episode.known | {name: request[name] for name in ("cut_short", "last")}
        if self._make is None:
            rewards: Json = {}
            for function in self._rewards:
                name = getattr(getattr(function, "func", function), "__name__", "reward")
                found = as_reward(self._call(function, known, request["text"]))
                for key, value in (found if isinstance(found, dict) else {name: found}).items():
                    if value is not None:
                        rewards[key] = rewards.get(key, 0.0) + value
            return {"reward": rewards, "done": True}
        match self._call(episode.instance.step, known, request["text"]):
            case (observation, reward, done) | (observation, reward, done, _):
                pass
            case (observation, reward, terminated, truncated, _):
                done = terminated or truncated
            case other:
                raise TypeError(f"step() must return (observation, reward, done), not {other!r}")
        ending = {"done": True} if done else _shown(observation)
        return {"reward": as_reward(reward), **ending}

    def _close(self, number: int, episode: _Episode) -> None:
        with self._lock:
            episode.is_closed = True
            # A reset closes its episode when it returns, and so all that it has opened.
            if episode.is_resetting:
                return
            self._episodes.pop(number, None)
            instance, episode.instance = episode.instance, None
        try:
            if hasattr(instance, "close"):
                self._call(instance.close, {})
        except Exception:  # noqa: BLE001 - it is shown, and the episode is over anyway
            self._channel.show_failure(traceback.format_exc())

    def _call(self, function: Callable[..., Any], known: Json, *first: str) -> Any:
        result = function(*first, **arguments(function, known, len(first)))
        return self._loop.submit(result).result() if inspect.iscoroutine(result) else result


def _known(reset: Json) -> Json:
    """What a parameter can ask for. A column goes before a value of ours with the same name."""
    said = [_text(it["content"]) for it in reset["messages"] if it["role"] == "user"]
    ours = {"answer": reset["answer"], "prompt": said[-1] if said else ""}
    return ours | known_at(reset) | {"messages": reset["messages"]}


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _shown(observation: Any) -> Json:
    if observation is None:
        return {}
    items = observation if isinstance(observation, list) else []
    if items and all(isinstance(it, Mapping) and "role" in it for it in items):
        return {"messages": observation}
    is_data = isinstance(observation, dict | list)
    return {"observation": json.dumps(observation) if is_data else str(observation)}
