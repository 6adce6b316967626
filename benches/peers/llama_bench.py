"""Times llama.cpp's `llama-batched-bench`, which runs the model and draws no tokens."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gguf_file import TYPES, write_gguf
from turns import Rate


@dataclass
class Job:
    sequences: int
    prompt_tokens: int
    reply_tokens: int


def rate(program: Path, job: Job, flags: list[str]) -> float:
    """The program warms itself up, and leaves its loading out of the time."""
    command = [str(program), *flags, "--no-mmap", "--output-format", "jsonl"]
    command += ["--threads", str(len(os.sched_getaffinity(0)))]
    command += ["--ctx-size", str(job.sequences * (job.prompt_tokens + job.reply_tokens))]
    # It counts calls after the prompt's, which already gives a reply its first token.
    command += ["-npp", str(job.prompt_tokens), "-ntg", str(job.reply_tokens - 1)]
    # Its logger can lose the last line at exit, so a second job follows, and is cut off.
    command += ["-npl", f"{job.sequences},1"]
    printed = []
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout is not None
        for line in process.stdout:
            if line.startswith("{"):
                process.kill()
                return job.sequences * job.reply_tokens / json.loads(line)["t"]
            printed.append(line)
    sys.exit(f"{''.join(printed)}{' '.join(command)} gave no result")


def peers(program: Path, model_folder: Path, work: Path, job: Job) -> dict[str, Rate]:
    rates: dict[str, Rate] = {}
    for matrix_type in TYPES:
        path = work / f"{matrix_type}.gguf"
        write_gguf(model_folder, matrix_type, path)
        for flash_attention in ("on", "off"):
            name = f"llama.cpp, {matrix_type}, flash attention {flash_attention}"
            flags = ["--model", str(path), "--flash-attn", flash_attention]
            rates[name] = partial(rate, program, job, flags)
    return rates
