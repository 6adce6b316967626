"""Where the time of our step of GRPO goes."""

import json
from statistics import median

from sums import SETTINGS, read_records
from torch_model import download
from transformers import AutoTokenizer
from turns import Ours, show

ROUNDS = 7
# Each needs what the one before it has left. The learner's three all include the optimiser.
JOBS = ("publishing", "prefill", "decoding", "optimiser", "forward", "backward")


def account(step_seconds: float) -> dict[str, float]:
    """Times each part alone on all cores. `waiting` is the rest of a real run's step."""
    model = download(SETTINGS["model"])
    records = read_records("train")[: SETTINGS["batch"]["groups"]]
    prompts = AutoTokenizer.from_pretrained(model).apply_chat_template(
        [record["prompt"] for record in records], add_generation_prompt=True
    )
    ours = Ours("account", model)
    ours.tell(json.dumps({"prompts": prompts["input_ids"], "settings": SETTINGS}))
    # The first round compiles, and takes its memory.
    rounds = [{job: ours.job(job)[0] for job in JOBS} for _ in range(1 + ROUNDS)][1:]
    ours.close()
    for seconds in rounds:
        seconds["backward"] -= seconds["forward"]
        seconds["forward"] -= seconds["optimiser"]
    parts = {job: median(seconds[job] for seconds in rounds) for job in JOBS}
    parts["waiting"] = step_seconds - sum(parts.values())
    for part, part_seconds in parts.items():
        show(f"{part:12}{part_seconds:6.3f} s")
    return parts
