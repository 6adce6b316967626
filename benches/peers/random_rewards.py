"""An environment that pays each reply at random, so that no group can be skipped."""

import json
import random
import sys


def main() -> None:
    rewards = random.Random(0)
    print(json.dumps({"ready": 1}), flush=True)
    for request in map(json.loads, sys.stdin):
        reply = {"episode": request.get("episode")}
        if request["type"] == "step":
            reply |= {"reward": rewards.random(), "done": True}
        if request["type"] in ("reset", "step"):
            print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
