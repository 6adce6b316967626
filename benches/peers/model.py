"""Times training or decoding in keepfed and in transformers. Start it through run.sh."""

import json
import os
import sys
import time
from functools import partial

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from turns import Ours, Row, compare, draw_lengths, histogram

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEER = f"transformers {transformers.__version__}, torch {torch.__version__}"
ROUNDS = 5
RANDOM = np.random.default_rng(0)


def typical_lengths(count: int) -> list[int]:
    """Evenly spaced quantiles, so that so few lengths owe nothing to luck."""
    lengths = np.quantile(draw_lengths(100_000), (np.arange(count) + 0.5) / count)
    return [max(2, int(length)) for length in RANDOM.permutation(lengths)]


def random_tokens(length: int) -> list[int]:
    return [int(token) for token in RANDOM.integers(100, 40_000, length)]


def padded(sequences: list[list[int]], value: int, side: str) -> torch.Tensor:
    tensors = [torch.tensor(sequence) for sequence in sequences]
    return torch.nn.utils.rnn.pad_sequence(tensors, True, value, side)


def train(folder: str, model: transformers.PreTrainedModel) -> Row:
    """Every token but an episode's first carries loss, so keepfed saves no logits."""
    episodes = [random_tokens(length) for length in typical_lengths(8)]
    tokens, ours = sum(map(len, episodes)), Ours("train", folder)
    ours.tell(json.dumps(episodes))
    settings = {"learning_rate": 1e-5, "beta2": 0.999, "weight_decay": 0.0, "warmup_steps": 0}
    ours.tell(json.dumps(settings | {"max_gradient_norm": 1.0}))
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5, weight_decay=0.0, fused=True)
    # With padding on the right no mask is needed, and attention takes its fastest path.
    batch = {"input_ids": padded(episodes, 0, "right"), "labels": padded(episodes, -100, "right")}
    our_losses, peer_losses = [], []

    def own() -> float:
        seconds, loss = ours.job()
        our_losses.append(loss)
        return tokens / seconds

    def peer() -> float:
        started = time.perf_counter()
        loss = model(**batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        peer_losses.append(loss.item())
        return tokens / (time.perf_counter() - started)

    own(), peer()
    row = compare("train-tokens", "tokens/s", own, peer, PEER, ROUNDS)
    ours.close()
    if not np.allclose(our_losses, peer_losses, rtol=1e-3):
        sys.exit(f"the two sides did different work: losses {our_losses} and {peer_losses}")
    return row | {"lengths": list(map(len, episodes)), "losses": [our_losses, peer_losses]}


def decode(folder: str, model: transformers.PreTrainedModel) -> Row:
    """Prompts have an eighth of the typical lengths, and answers a quarter."""
    prompts = [random_tokens(-(-length // 8)) for length in typical_lengths(32)]
    lengths = [-(-length // 4) for length in typical_lengths(32)]
    ours, inputs = Ours("decode", folder), padded(prompts, 0, "left")
    ours.tell(json.dumps(list(zip(prompts, lengths, strict=True))))

    def peer(cache: str) -> float:
        started = time.perf_counter()
        # `generate` computes a finished row until the longest ends, wherever it stops.
        with torch.inference_mode():
            output = model.generate(
                inputs,
                attention_mask=inputs != 0,
                max_new_tokens=max(lengths),
                do_sample=True,
                top_k=0,
                eos_token_id=None,
                pad_token_id=0,
                cache_implementation=cache,
            )
        assert output.shape[1] == inputs.shape[1] + max(lengths)
        return sum(lengths) / (time.perf_counter() - started)

    assert ours.job()[1] == sum(lengths)
    peer("dynamic")
    cache = max(("dynamic", "static"), key=peer)
    name = f"{PEER}, {cache} cache"
    row = compare("decode-tokens", "tokens/s", ours.rate, partial(peer, cache), name, ROUNDS)
    ours.close()
    return row | {"prompt_lengths": list(map(len, prompts)), "lengths": lengths}


def main() -> None:
    # As many as XLA takes.
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    folder = snapshot_download(MODEL, allow_patterns=["*config.json", "model.safetensors"])
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    row = {"train": train, "decode": decode}[sys.argv[1]](folder, model)
    print(json.dumps([row | {"input": histogram()}]))


if __name__ == "__main__":
    main()
