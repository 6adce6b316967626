"""Times sampling in keepfed and in the faster of its peers, in turns. Start it through run.sh.

A rate is the replies' tokens over the time for prompts and replies together.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import llama_bench
import torch
import transformers
from torch_model import BFLOAT16_WEIGHTS, PEER, SMOLLM2, download, load, random_tokens, worth_trying
from turns import Ours, Rate, compare, fastest

ROUNDS = 5
SEQUENCES = 32
PROMPT_TOKENS = 32
REPLY_TOKENS = 32


def generate_rate(
    model: transformers.PreTrainedModel, prompts: list[list[int]], cache: str
) -> float:
    inputs = torch.tensor(prompts)
    started = time.perf_counter()
    with torch.inference_mode():
        output = model.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            max_new_tokens=REPLY_TOKENS,
            do_sample=True,
            top_k=0,
            eos_token_id=None,
            pad_token_id=0,
            cache_implementation=cache,
        )
    assert output.shape == (SEQUENCES, PROMPT_TOKENS + REPLY_TOKENS)
    return SEQUENCES * REPLY_TOKENS / (time.perf_counter() - started)


def transformers_peers(folder: str, prompts: list[list[int]]) -> dict[str, Rate]:
    peers: dict[str, Rate] = {}
    for precision in worth_trying(BFLOAT16_WEIGHTS):
        model = load(folder, precision)
        # The first call pages the weights in, and prepares a kernel for each shape.
        generate_rate(model, prompts, "dynamic")
        for cache in ("dynamic", "static"):
            name = f"{PEER}, {precision}, {cache} cache"
            peers[name] = partial(generate_rate, model, prompts, cache)
    return peers


def main() -> None:
    program = Path(sys.argv[1])
    folder = download(SMOLLM2)
    prompts = [random_tokens(PROMPT_TOKENS) for _ in range(SEQUENCES)]
    job = llama_bench.Job(SEQUENCES, PROMPT_TOKENS, REPLY_TOKENS)
    ours = Ours("decode", folder)
    ours.tell(json.dumps([(prompt, REPLY_TOKENS) for prompt in prompts]))
    assert ours.job()[1] == SEQUENCES * REPLY_TOKENS
    with TemporaryDirectory() as gguf_folder:
        peers = transformers_peers(folder, prompts)
        peers |= llama_bench.peers(program, Path(folder), Path(gguf_folder), job)
        best = fastest(peers, tries=1)
        row = compare("decode-tokens", "tokens/s", ours.rate, peers[best], best, ROUNDS)
    ours.close()
    print(json.dumps([row]))


if __name__ == "__main__":
    main()
