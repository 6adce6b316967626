"""Times a training step in keepfed and in transformers, in turns. Start it through run.sh."""

import json
import sys
import time
from functools import partial

import numpy as np
import torch
import transformers
from torch_model import (
    AUTOCAST,
    FLOAT32,
    PEER,
    RANDOM,
    SMOLLM2,
    download,
    load,
    random_tokens,
    worth_trying,
)
from turns import Ours, compare, draw_lengths, fastest, has_bfloat16_products, histogram

ROUNDS = 5
LEARNING_RATE = 1e-5

Episodes = list[list[int]]


def typical_lengths(count: int) -> list[int]:
    """Evenly spaced quantiles, so that so few lengths owe nothing to luck."""
    lengths = np.quantile(draw_lengths(100_000), (np.arange(count) + 0.5) / count)
    return [max(2, int(length)) for length in RANDOM.permutation(lengths)]


def padded(episodes: Episodes, value: int) -> torch.Tensor:
    """With padding on the right no mask is needed, and attention takes its fastest path."""
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, episodes)), True, value)


def backward(model: transformers.PreTrainedModel, episodes: Episodes, precision: str) -> float:
    """Returns the loss, and leaves its gradient in the model."""
    model.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == AUTOCAST):
        loss = model(padded(episodes, 0), labels=padded(episodes, -100), use_cache=False).loss
    loss.backward()
    return loss.item()


def faster_precision(model: transformers.PreTrainedModel, episodes: Episodes) -> str:
    """Makes no update, so that both sides still start from the same weights."""

    def rate(precision: str) -> float:
        started = time.perf_counter()
        backward(model, episodes, precision)
        return sum(map(len, episodes)) / (time.perf_counter() - started)

    return fastest({precision: partial(rate, precision) for precision in worth_trying(AUTOCAST)})


def losses_agree(ours: list[float], peer: list[float]) -> bool:
    if not has_bfloat16_products():
        return np.allclose(ours, peer, rtol=1e-3)
    # Autocast rounds weights to the nearest, which hides most of the first updates. So the peer's
    # loss falls more slowly, and only the loss before any update can agree.
    both_fall = ours[-1] < ours[0] and peer[-1] < peer[0]
    return both_fall and np.allclose(ours[0], peer[0], rtol=3e-3)


def main() -> None:
    """Every token but an episode's first carries loss, so keepfed saves no logits."""
    folder = download(SMOLLM2)
    model = load(folder, FLOAT32).train()
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0.0, fused=True)
    episodes = [random_tokens(length) for length in typical_lengths(8)]
    tokens = sum(map(len, episodes))
    precision = faster_precision(model, [max(episodes, key=len)])
    ours = Ours("train", folder)
    ours.tell(json.dumps(episodes))
    settings = {"learning_rate": LEARNING_RATE, "beta2": 0.999, "weight_decay": 0.0}
    ours.tell(json.dumps(settings | {"warmup_steps": 0, "max_gradient_norm": 1.0}))
    our_losses = []
    peer_losses = []

    def own() -> float:
        seconds, loss = ours.job()
        our_losses.append(loss)
        return tokens / seconds

    def peer() -> float:
        started = time.perf_counter()
        peer_losses.append(backward(model, episodes, precision))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return tokens / (time.perf_counter() - started)

    own()
    peer()
    row = compare("train-tokens", "tokens/s", own, peer, f"{PEER}, {precision}", ROUNDS)
    ours.close()
    if not losses_agree(our_losses, peer_losses):
        sys.exit(f"the two sides did different work: losses {our_losses} and {peer_losses}")
    row |= {"lengths": list(map(len, episodes)), "losses": [our_losses, peer_losses]}
    print(json.dumps([row | {"input": histogram()}]))


if __name__ == "__main__":
    main()
