"""An environment that speaks the protocol by itself, and misbehaves when a record asks it to."""

import json
import os
import sys
import time

mode = sys.argv[1] if len(sys.argv) > 1 else ""
requests = open("requests.jsonl", "a", buffering=1)  # noqa: SIM115
with open("pids", "a") as pids:
    print(os.getpid(), file=pids)
if mode == "exits":
    sys.exit(3)
if mode == "mute":
    time.sleep(600)
print("a library's banner", flush=True)
print(json.dumps({"ready": 2 if mode == "future" else 1}), flush=True)


def is_first_time(mark):
    if os.path.exists(mark):
        return False
    open(mark, "w").close()
    return True


episodes = {}
for line in sys.stdin:
    requests.write(line)
    request = json.loads(line)
    number, reply = request["episode"], {}
    if request["type"] == "close":
        continue
    if request["type"] == "reset":
        episodes[number] = {**request["data"], "member": request["member"], "turns": 0}
        if "prompt" not in request["data"]:
            reply = {"observation": str(request["member"] % 2)}
    else:
        episode = episodes[number]
        episode["turns"] += 1
        fault = mode or (episode.get("fault") if episode["member"] == 0 else None)
        is_groups_last = episode["member"] == 3 and episode["turns"] == 2
        if fault == "held" and is_first_time("held"):
            while not os.path.exists("released"):
                time.sleep(0.01)
        if fault == "crash":
            os._exit(9)
        elif fault == "fatal" and is_first_time("killed"):
            os.kill(os.getppid(), 9)
        elif fault in ("late_fatal", "late_crash") and is_groups_last and is_first_time("killed"):
            # The actor gets time to send the rest of the group.
            time.sleep(0.5)
            os.kill(os.getppid() if fault == "late_fatal" else os.getpid(), 9)
        elif fault == "hang":
            time.sleep(600)
        elif fault == "rubbish":
            print("Traceback, or so", flush=True)
        elif fault == "silent":
            continue
        elif fault == "error":
            reply = {"error": "no such\nthing"}
        elif fault == "fading":
            reply = {"reward": (number < 240) / 2 + episode["member"] % 2 / 2, "done": True}
        elif fault == "unpaid":
            reply = {"observation": "42"}
        elif fault == "poison":
            os.kill(os.getppid(), 9)
        elif fault == "typo":
            reply = {"rewards": 1, "done": True}
        elif episode["turns"] == 1 or fault == "endless":
            reply = {"observation": "42", "reward": {"tool": 0.5}}
        else:
            reward = {"tool": 0.25, "<b>odd</b>": episode["member"] % 2, "unset": None}
            reply = {"reward": reward, "done": True}
    print(json.dumps({"episode": number, **reply}), flush=True)
