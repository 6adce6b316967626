"""Calling a user's function: its arguments by name, a loop for coroutines, and its reward."""

import asyncio
import contextlib
import functools
import inspect
import math
import threading
from collections.abc import Callable, Coroutine, Hashable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from ._channel import Json

T = TypeVar("T")


class SharedLoop:
    """One event loop for all episodes, so that they can share a client's connections."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_keep_running, args=[self._loop], daemon=True).start()
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task's sys.exit() reaches whoever awaits the task, but also stops the loop.
        with contextlib.suppress(SystemExit):
            loop.run_forever()


def known_at(reset: Json) -> Json:
    """The record's columns, and the episode's own values. Of two with one name, the column wins."""
    known: Json = {name: reset[name] for name in ("seed", "member", "held_out")} | reset["data"]
    return known


def arguments(function: Callable[..., Any], known: Json, positional: int = 0) -> Json:
    """The part of `known` that `function` asks for after its first `positional` parameters."""
    # An instance's methods share their parameters, which take long to look up.
    is_method = inspect.ismethod(function)
    unbound = getattr(function, "__func__", function)
    look_up = _parameters if isinstance(unbound, Hashable) else _parameters.__wrapped__
    parameters = look_up(unbound)[is_method:]
    taken = [it.name for it in parameters[:positional]]
    wanted = {it.name for it in parameters}
    takes_all = any(it.kind == it.VAR_KEYWORD for it in parameters)
    for it in parameters[positional:]:
        is_needed = it.default is it.empty and it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)
        if is_needed and it.name not in known:
            raise TypeError(f"the parameter `{it.name}` is none of: {', '.join(sorted(known))}")
    fixed = {"self", *taken, *getattr(function, "keywords", ())}
    return {k: v for k, v in known.items() if (takes_all or k in wanted) and k not in fixed}


@functools.lru_cache(maxsize=256)
def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def as_reward(reward: Any) -> Any:
    """A float, None, or a dict of those."""
    if isinstance(reward, Mapping):
        return {str(name): as_reward(value) for name, value in reward.items()}
    if reward is not None and (isinstance(reward, str) or not math.isfinite(reward)):
        raise ValueError(f"a reward must be a finite number, not {reward!r}")
    return None if reward is None else float(reward)
