"""Plays the named verifiers task set: verifiers runs each episode and scores it."""

import os
import sys
import uuid

import keepfed
import verifiers.v1 as vf

# By default, verifiers would rent a sandbox for each episode.
AGENT = {"harness": {"id": "plain_chat"}, "runtime": {"type": "subprocess"}}
ENV = vf.load_environment(vf.resolve_env_config({"taskset": {"id": sys.argv[1]}, "agent": AGENT}))
TASKS = list(ENV.taskset)


async def play(task: int, base_url: str, api_key: str) -> dict[str, float]:
    # verifiers takes a key only from a variable, so each episode has one of its own.
    variable = f"EPISODE_API_KEY_{uuid.uuid4().hex}"
    os.environ[variable] = api_key
    try:
        client = vf.EvalClientConfig(base_url=base_url, api_key_var=variable)
        episode = await ENV.run_episode(TASKS[task], vf.ModelContext("policy", client))
    finally:
        del os.environ[variable]
    if not episode.ok:
        errors = episode.errors + [error for trace in episode.traces for error in trace.errors]
        raise RuntimeError("; ".join(error.message for error in errors))
    (trace,) = episode.traces
    return {name: reward.value for name, reward in trace.rewards.items() if reward is not None}


if __name__ == "__main__":
    keepfed.serve_agent(play)
