"""The language model on PyTorch's side: its files, its precisions, and tokens to give it."""

import os

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from turns import has_bfloat16_products

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEER = f"transformers {transformers.__version__}, torch {torch.__version__}"
RANDOM = np.random.default_rng(0)

FLOAT32 = "float32"
# Products in bfloat16 over float32 weights, as in keepfed's learner.
AUTOCAST = "bfloat16-autocast"
BFLOAT16_WEIGHTS = "bfloat16-weights"


def worth_trying(bfloat16: str) -> list[str]:
    """Without the instructions for it, bfloat16 is emulated, and takes many times as long."""
    return [FLOAT32, bfloat16] if has_bfloat16_products() else [FLOAT32]


def download(name: str) -> str:
    """Returns the folder from which both sides load the model."""
    return snapshot_download(name, allow_patterns=["*config.json", "token*", "model.safetensors"])


def load(folder: str, precision: str) -> transformers.PreTrainedModel:
    # As many as XLA takes.
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    transformers.logging.disable_progress_bar()
    dtype = torch.bfloat16 if precision == BFLOAT16_WEIGHTS else torch.float32
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def random_tokens(length: int) -> list[int]:
    return [int(token) for token in RANDOM.integers(100, 40_000, length)]
