"""The job of examples/sums, and the command with which each side trains on it."""

import json
import os
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path
from typing import Any

from torch_model import download
from training_run import TrainingRun
from turns import plain_environment

HERE = Path(__file__).resolve().parent
CONFIG = HERE.parents[1] / "examples/sums/train.toml"
SETTINGS = tomllib.loads(CONFIG.read_text())
# Whoever watches a run ends it, so that it has no last steps and no last checkpoint.
ENDLESS_STEPS = 10_000

Record = dict[str, Any]


def read_records(part: str) -> list[Record]:
    lines = CONFIG.with_name(SETTINGS["data"][part]).read_text().splitlines()
    system = {"role": "system", "content": SETTINGS["data"]["system"]}
    return [
        {"prompt": [system, {"role": "user", "content": it["prompt"]}], "answer": it["answer"]}
        for it in map(json.loads, lines)
    ]


def start_keepfed(folder: Path, settings: dict[str, object]) -> TrainingRun:
    command = [os.environ["KEEPFED"], "train", str(CONFIG)]
    model = download(SETTINGS["model"])
    shared = {"model": model, "run_dir": str(folder), "stop.steps": ENDLESS_STEPS}
    for key, value in (shared | settings).items():
        command += ["--set", f"{key}={json.dumps(value)}"]
    return TrainingRun(command, folder, plain_environment())


def start_trl(folder: Path, precision: str, *flags: str) -> TrainingRun:
    model = download(SETTINGS["model"])
    command = [sys.executable, str(HERE / "trl_sums.py"), model, str(folder), precision, *flags]
    return TrainingRun(command, folder, os.environ)


def trl_name(precision: str) -> str:
    return f"TRL {version('trl')}, torch {version('torch')}, {precision}"
