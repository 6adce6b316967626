import sys

import keepfed

ACTOR = """
import keepfed

actor = keepfed.Actor()
for request in actor:
    if isinstance(request, keepfed.Prompt):
        actor.begin([1, 2])
    else:
        actor.finish(request.episode, float(request.tokens[-1]))
"""


def test_an_actor_works_in_a_user_namespace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summary = keepfed.train(
        {
            "task": "own",
            "own": {"prompts": 4},
            "actors": {"command": ["unshare", "-Ur", sys.executable, "-c", ACTOR], "restarts": 0},
            "sampling": {"max_new_tokens": 1},
            "batch": {"groups": 1, "group_size": 4, "buckets": [8]},
            "stop": {"steps": 2},
        }
    )
    assert summary["trained_groups"] == 2
