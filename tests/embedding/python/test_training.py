import json
import os
import signal
import sys

import keepfed
import pytest

# It answers turns late and out of order, and is refused whatever would spoil an episode.
ACTOR = """
import pathlib, keepfed, pytest

def refused(call, *arguments):
    with pytest.raises(keepfed.Error):
        call(*arguments)

actor, waiting = keepfed.Actor(), []
print("this is not the learner's output")
while not actor.has_stopped:
    request = actor.next(0.01)
    if isinstance(request, keepfed.Prompt):
        refused(actor.next)
        refused(actor.begin, [1] * (request.room + 1))
        refused(actor.begin, [10**6])
        actor.begin(request.data["tokens"])
    elif request:
        waiting.append(request)
    elif waiting and not actor.has_stopped:
        turn = waiting.pop()
        refused(actor.observe, turn.episode, [1] * (turn.room + 1))
        refused(actor.finish, turn.episode, float("nan"))
        drawn = list(turn.tokens[turn.start :])
        assert all(it % 2 for it in drawn[:-1]) and (len(drawn) == 3 or drawn[-1] % 2 == 0)
        actor.finish(turn.episode, turn.data["worth"])
        refused(actor.finish, turn.episode, 0)
pathlib.Path("ended well").touch()
"""


def test_a_run_stops_at_ctrl_c_saves_and_resumes(tmp_path, data, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    config = (data / "reference/tied/config.json").read_text()
    (tmp_path / "config.json").write_text(config)
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_bytes(b'\xef\xbb\xbf{"tokens": [1, 2], "worth": 7}\r\n\r\n')
    settings = {
        "task": "own",
        "model": tmp_path,
        "from_scratch": True,
        "run_dir": "run",
        "data": {"train": prompts},
        "own": {"stop_tokens": list(range(0, json.loads(config)["vocab_size"], 2))},
        "actors": {
            "command": [sys.executable, "-c", ACTOR],
            "restarts": 0,
            "device": {"threads": 1},
        },
        "sampling": {"max_new_tokens": 3},
        "batch": {"groups": 1, "group_size": 4, "buckets": [8]},
        # Every episode earns the same, and a run with no gradient fails.
        "loss": {"entropy_bonus": 0.1},
        "stop": {"steps": 10**6},
    }

    def interrupt(event):
        if event.kind == "step" and event.value["step"] == 2:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        keepfed.train(settings, on_event=interrupt)
    assert (tmp_path / "ended well").exists() and capfd.readouterr().out == ""

    events = []
    summary = keepfed.train(settings | {"stop": {"steps": 9}}, resume=True, on_event=events.append)
    steps = [event.value["step"] for event in events if event.kind == "step"]
    assert steps[0] > 2 and steps[-1] == 9 and summary["final_reward"] == 7

    prompts.write_text('{"tokens": [1, 3], "worth": 7}')
    with pytest.raises(keepfed.Error, match="prompts differ"):
        keepfed.train(settings, resume=True)
