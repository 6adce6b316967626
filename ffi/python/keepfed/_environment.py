"""Reward functions and environment classes as a program for `environment.command`."""

import asyncio
import functools
import inspect
import json
import math
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NoReturn

Json = dict[str, Any]

PROTOCOL = 1
# Later failures are only counted, by the learner.
TRACEBACKS = 3
CLOSING_SECONDS = 3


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

    # From here on, neither a print() nor a tool's own child process can disturb the protocol.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    def write(line: bytes) -> None:
        try:
            replies.write(line)
            replies.flush()
        except BrokenPipeError:
            # keepfed has gone, and the episodes are still to be closed.
            os.dup2(os.open(os.devnull, os.O_WRONLY), replies.fileno())

    server = _Server(classes[0] if classes else None, parts, write, threads)
    try:
        server.run(requests)
    finally:
        # A tool that hangs must not keep this process alive.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(CLOSING_SECONDS)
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
        write: Callable[[bytes], None],
        threads: int,
    ) -> None:
        self._make, self._rewards, self._write = make, list(rewards), write
        self._pool = ThreadPoolExecutor(threads) if threads else None
        self._episodes: dict[int, _Episode] = {}
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._failures = 0

    def run(self, requests: Iterable[bytes]) -> None:
        # A banner may have left its line open.
        self._write(b"\n")
        self._send({"ready": PROTOCOL})
        for line in requests:
            # The last line is cut if keepfed was killed as it wrote.
            if not line.endswith(b"\n"):
                return
            request = json.loads(line)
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
                self._send({"episode": number, **reply})
        except BaseException as error:
            # Only the main thread hears of signals. Elsewhere, sys.exit() is a tool's mistake.
            if not isinstance(error, Exception) and not self._pool:
                raise
            self._show_traceback()
            reply = {"error": ascii(error), "done": True}
            self._send({"episode": number, **reply})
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
                found = _reward(self._call(function, known, request["text"]))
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
        return {"reward": _reward(reward), **ending}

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
            self._show_traceback()

    def _call(self, function: Callable[..., Any], known: Json, *first: str) -> Any:
        # An instance's methods share their parameters, which take long to look up.
        is_method = inspect.ismethod(function)
        unbound = getattr(function, "__func__", function)
        look_up = _parameters if isinstance(unbound, Hashable) else _parameters.__wrapped__
        parameters = look_up(unbound)[is_method:]
        taken = [it.name for it in parameters[: len(first)]]
        wanted = {it.name for it in parameters}
        takes_all = any(it.kind == it.VAR_KEYWORD for it in parameters)
        for it in parameters[len(first) :]:
            is_needed = it.default is it.empty and it.kind not in (
                it.VAR_KEYWORD,
                it.VAR_POSITIONAL,
            )
            if is_needed and it.name not in known:
                raise TypeError(f"the parameter `{it.name}` is none of: {', '.join(sorted(known))}")
        fixed = {"self", *taken, *getattr(function, "keywords", ())}
        given = {k: v for k, v in known.items() if (takes_all or k in wanted) and k not in fixed}
        result = function(*first, **given)
        if inspect.iscoroutine(result):
            return asyncio.run_coroutine_threadsafe(result, self._running_loop()).result()
        return result

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        """One for all episodes, so that they can share a client's connections."""
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, daemon=True).start()
            return self._loop

    def _send(self, reply: Json) -> None:
        # A tool's bytes may not have been text.
        line = json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n"
        with self._lock:
            self._write(line)

    def _show_traceback(self) -> None:
        self._failures += 1
        if self._failures <= TRACEBACKS:
            sys.stderr.write(traceback.format_exc())


@functools.lru_cache(maxsize=256)
def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _known(reset: Json) -> Json:
    """What a parameter can ask for. A column goes before a value of ours with the same name."""
    said = [_text(it["content"]) for it in reset["messages"] if it["role"] == "user"]
    ours = {name: reset[name] for name in ("answer", "seed", "member", "held_out")}
    known: Json = ours | {"prompt": said[-1] if said else ""} | reset["data"]
    return known | {"messages": reset["messages"]}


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


def _reward(reward: Any) -> Any:
    if isinstance(reward, Mapping):
        return {str(name): _reward(value) for name, value in reward.items()}
    if reward is not None and (isinstance(reward, str) or not math.isfinite(reward)):
        raise ValueError(f"a reward must be a finite number, not {reward!r}")
    return None if reward is None else float(reward)
