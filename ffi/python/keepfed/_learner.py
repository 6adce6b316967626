"""The learner, in this process."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ._library import c_text, check, ffi, lib, struct, text

Kind = Literal["note", "step", "held_out", "rated", "saved"]
_KINDS: dict[int, Kind] = {
    lib.KF_EVENT_NOTE: "note",
    lib.KF_EVENT_STEP: "step",
    lib.KF_EVENT_HELD_OUT: "held_out",
    lib.KF_EVENT_RATED: "rated",
    lib.KF_EVENT_SAVED: "saved",
}


@dataclass(frozen=True)
class Event:
    kind: Kind
    #: A note's text, the metrics of a step, an evaluation or a match, or a checkpoint's path.
    value: Any


def train(
    settings: Mapping[str, Any],
    *,
    resume: bool = False,
    on_event: Callable[[Event], None] | None = None,
) -> dict[str, Any]:
    """Trains with the settings of `keepfed train`, and returns the summary.

    After Ctrl-C, or an exception in `on_event`, the run stops and saves before that is raised.
    """
    return run_learner(lib.kf_learner_run, settings, resume, on_event)


def run_learner(
    learn: Callable[[Any], int],
    settings: Mapping[str, Any],
    resume: bool,
    on_event: Callable[[Event], None] | None,
) -> dict[str, Any]:
    """Calls `learn` with a kf_learner_config, and returns the summary."""
    raised: list[BaseException] = []
    summary: dict[str, Any] = {}

    def keep(_kind: object, error: BaseException, _traceback: object) -> None:
        raised.append(error)

    def tell(_context: Any, event: Any) -> None:
        kind, value = _KINDS.get(event.kind), text(event.text)
        if event.kind == lib.KF_EVENT_SUMMARY:
            summary.update(json.loads(value))
        elif kind and on_event and not raised:
            on_event(Event(kind, value if kind in ("note", "saved") else json.loads(value)))

    # Python runs its signal handlers in these, so this is also where Ctrl-C arrives.
    fields = {
        "settings": c_text(json.dumps(dict(settings), default=os.fspath)),
        "on_event": ffi.callback("void(void *, const kf_event *)", tell, onerror=keep),
        "should_stop": ffi.callback("int32_t(void *)", lambda _: bool(raised), onerror=keep),
    }
    status = learn(struct("kf_learner_config", resume=resume, **fields))
    if raised:
        raise raised[0]
    check(status)
    return summary
