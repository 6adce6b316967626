"""Trains the demo's tiny model through the endpoint, with 256 episodes in flight.

Usage: run.py KEEPFED [MINUTES] [RESULT_TOKENS], in a Python that has the keepfed package.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

HERE = Path(__file__).resolve().parent
SAMPLE_SECONDS = 60
MODEL = {
    "model_type": "llama",
    "vocab_size": 32,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "eos_token_id": 2,
}
SETTINGS = """
model = "model"
from_scratch = true
run_dir = "run"
data.train = "train.jsonl"
agent = {{ command = {command}, persistent = true }}
sampling = {{ max_new_tokens = 4, max_tokens = {length} }}
batch = {{ groups = 2, group_size = 8, buckets = [{length}] }}
staleness.bound = 32
optimizer.learning_rate = 1e-3
loss.entropy_bonus = 0.03
stop.minutes = {minutes}
learner.device.threads = 1
actors.device.threads = 1
actors.sampler = {{ slots = 256, decode_rows = 32, prefill_rows = 8, prefill_tokens = 16 }}
"""


def children(process: int) -> list[int]:
    lists = Path(f"/proc/{process}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def megabytes(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1000


def prepare(home: Path, minutes: float, result_tokens: int) -> None:
    shutil.copytree(HERE.parents[1] / "tests/data/files/tiny-tokenizer", home / "model")
    (home / "model/config.json").write_text(json.dumps(MODEL))
    prompts = (json.dumps({"prompt": f"{number}?"}) + "\n" for number in range(1000))
    (home / "train.jsonl").write_text("".join(prompts))
    command = json.dumps([sys.executable, str(HERE / "agent.py"), str(result_tokens)])
    settings = SETTINGS.format(command=command, minutes=minutes, length=result_tokens + 32)
    (home / "train.toml").write_text(settings)


def main(keepfed: str, minutes: str = "10", result_tokens: str = "48") -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        prepare(home, float(minutes), int(result_tokens))
        train = [str(Path(keepfed).resolve()), "train", "train.toml", "--json"]
        learner = subprocess.Popen(train, cwd=home, stdout=subprocess.PIPE)
        started = time.monotonic()
        while True:
            try:
                summary = json.loads(learner.communicate(timeout=SAMPLE_SECONDS)[0])
                break
            except subprocess.TimeoutExpired:
                (actor,) = children(learner.pid)
                (agent,) = children(actor)
                processes = {"learner": learner.pid, "actor": actor, "agent": agent}
                used = ", ".join(f"{name} {megabytes(it):.0f}" for name, it in processes.items())
                print(f"after {time.monotonic() - started:.0f} s, resident MB: {used}", flush=True)
        lines = (home / "spans.txt").read_text().splitlines()
        spans = [[float(field) for field in line.split()] for line in lines]
    seconds = max(end for _, end in spans) - min(start for start, _ in spans)
    print(f"episodes a second: {len(spans) / seconds:.0f}")
    print(f"mean in flight: {sum(end - start for start, end in spans) / seconds:.0f}")
    changes = sorted(it for start, end in spans for it in ((start, 1), (end, -1)))
    print(f"most in flight: {max(accumulate(change for _, change in changes))}")
    for name in ("learner_busy", "step_seconds", "steps", "max_staleness", "failed_episodes"):
        print(f"{name}: {summary[name]}")
    print(f"groups played again: {summary['replayed']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
