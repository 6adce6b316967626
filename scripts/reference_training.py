"""Trains tiny models with PyTorch and transformers, for the tests to compare with.

Usage: python scripts/reference_training.py tests/data/reference

Each episode goes through the model alone and unpadded, so nothing here shares keepfed's packing.
"""

import copy
import json
import random
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

Episode = dict[str, Any]

VOCABULARY = 32
STEPS = 10
OPTIMIZER: dict[str, Any] = {
    "learning_rate": 3e-3,
    "warmup_steps": 4,
    "beta1": 0.8,
    "beta2": 0.95,
    # Large enough that rounding in a near-zero gradient does not decide the direction of a step.
    "epsilon": 1e-5,
    "weight_decay": 0.1,
    "max_gradient_norm": 0.7,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 50.0,
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
QWEN2 = {"model_type": "qwen2", "num_key_value_heads": 2, "tie_word_embeddings": True}
GEMMA3 = {
    "model_type": "gemma3_text",
    "num_key_value_heads": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 4,
    "query_pre_attn_scalar": 7,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 200.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 10.0},
    },
    # PyTorch gives no gradient to a padding token's embedding, and keepfed knows no such token.
    "pad_token_id": None,
}
# What keepfed's presets should mean, written out.
PRESETS: dict[str, dict[str, Any]] = {
    "grpo": {"advantage": "normalized", "average": "sequences", "updates": 1},
    "dr_grpo": {"advantage": "centered", "average": "fixed", "updates": 1},
    "gspo": {"advantage": "normalized", "average": "sequences", "ratio": "sequence"},
    "ppo": {"advantage": "gae", "average": "tokens", "updates": 2, "value_weight": 0.5},
}
ANCHORS: dict[str, Any] = {"grpo": 0.3, "dr_grpo": 0.1, "gspo": 0.3, "ppo": 1.0}
MODELS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "untied": (
        {"model_type": "llama", "num_key_value_heads": 4, "tie_word_embeddings": False},
        {"importance_cap": 1.5, "entropy_bonus": 0.05, "average": "sequences"},
    ),
    "tied": (
        QWEN2 | {"model_type": "llama", "rope_parameters": LLAMA3_ROPE},
        {"importance_cap": 1.5, "entropy_bonus": 0.0, "average": "tokens"},
    ),
    "qwen2": (
        QWEN2,
        {"preset": "gspo", "updates": 3, "clip_low": 0.05, "clip_high": 0.08, "kl": 0.1},
    ),
    "qwen3": (
        {"model_type": "qwen3", "num_key_value_heads": 2, "tie_word_embeddings": False},
        # At the preset's anchor, PyTorch differs from itself by 6% after a change of 1e-7.
        {"preset": "ppo", "gamma": 0.9, "lambda": 0.8, "importance": "masked"} | {"anchor": 0.1},
    ),
    "adapter": (
        QWEN2,
        {"preset": "dr_grpo", "fixed_length": 4, "kl": 0.2, "importance": "none"},
    ),
    "gemma3": (GEMMA3, {"importance_cap": 1.5, "average": "tokens"}),
    "mistral": (
        {"model_type": "mistral", "num_key_value_heads": 1, "sliding_window": 5},
        {"importance_cap": 1.5, "average": "tokens"},
    ),
}
# The same weights under other configs: keys to drop, keys to set, and a sequence's length.
VARIANTS: list[dict[str, Any]] = [
    {
        "model": "gemma3",
        "drop": ["layer_types", "rope_parameters", "tie_word_embeddings", "query_pre_attn_scalar"],
        "set": {
            "sliding_window": 100,
            "sliding_window_pattern": 2,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            "rope_local_base_freq": 30.0,
            "max_position_embeddings": 512,
        },
        "length": 400,
    },
    {"model": "gemma3", "drop": ["layer_types", "rope_parameters"], "set": {}, "length": 12},
    {"model": "mistral", "drop": [], "set": {"sliding_window": None}, "length": 12},
    {
        "model": "mistral",
        "drop": [],
        "set": {"layer_types": ["full_attention", "sliding_attention"]},
        "length": 12,
    },
    {
        "model": "qwen3",
        "drop": ["layer_types"],
        "set": {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
        "length": 12,
    },
    {
        "model": "untied",
        "drop": ["rope_parameters"],
        "set": {"rope_scaling": {"type": "linear", "factor": 4.0}},
        "length": 12,
    },
]
TEMPERATURE = 0.7


def scatter(weights: dict[str, Any], seed: int, norm_mean: float = 1.0) -> None:
    """Wide weights, so that attention and every scale matter to the result."""
    draw = random.Random(seed)
    for name, weight in sorted(weights.items()):
        mean = norm_mean if name.endswith("norm.weight") else 0.0
        values = [draw.gauss(mean, 0.25) for _ in range(weight.numel())]
        weight.data = torch.tensor(values).reshape(weight.shape)


def new_model(options: dict[str, Any]) -> Any:
    config = AutoConfig.for_model(
        vocab_size=VOCABULARY,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=8,
        head_dim=4,
        max_position_embeddings=64,
        **options,
    )
    model = AutoModelForCausalLM.from_config(config)
    scatter(dict(model.named_parameters()), 1, 0.0 if options is GEMMA3 else 1.0)
    return model


def trained_weights(model: Any) -> dict[str, Any]:
    weights = model.named_parameters()
    return {name.replace(".default", ""): it for name, it in weights if it.requires_grad}


def predict(model: Any, tokens: list[int], temperature: float) -> tuple[Any, Any]:
    """The log-probability of each token after the first, and the entropy where it was drawn."""
    ids = torch.tensor(tokens)
    every = torch.log_softmax(model(ids[None]).logits[0, :-1] / temperature, dim=-1)
    return every.gather(1, ids[1:, None])[:, 0], -(every.exp() * every).sum(-1)


def new_groups(model: Any) -> list[list[Episode]]:
    draw = random.Random(2)

    def episode(reward: float) -> Episode:
        tokens = [draw.randrange(VOCABULARY) for _ in range(draw.randint(3, 14))]
        mask = [0] + [int(draw.random() < 0.6) for _ in tokens[2:]] + [1]
        # As if an older policy had sampled them; some of the weights pass the cap.
        now = predict(model, tokens, TEMPERATURE)[0].tolist()
        sampled = [0.0] + [round(value + draw.gauss(0, 0.4), 3) for value in now]
        return {
            "tokens": tokens,
            "mask": mask,
            "sampled": sampled,
            "reward": reward,
            "logprobs": [round(value, 5) for value in predict(model, tokens, 1.0)[0].tolist()],
        }

    rewards = [[1.0, 0.0, 0.0, 1.0], [0.5, 0.25, 1.0], [0.5, 0.5], [0.0, 1.0, 0.0, 0.0]]
    return [[episode(reward) for reward in group] for group in rewards]


class Loss:
    """A step's loss. What must stay fixed over its updates is taken in `begin`."""

    def __init__(self, model: Any, groups: list[list[Episode]], given: dict[str, Any]) -> None:
        self.model, self.reference, self.groups = model, copy.deepcopy(model), groups
        preset = given.get("preset", "grpo")
        self.settings = PRESETS[preset] | {"anchor": ANCHORS[preset]} | given
        self.episodes = [episode for group in groups for episode in group]
        self.head: dict[str, Any] = {}
        if self.settings["advantage"] == "gae":
            sizes = {"value_head.weight": 16, "value_head.bias": 1}
            self.head = {name: torch.nn.Parameter(torch.zeros(it)) for name, it in sizes.items()}
            scatter(self.head, 4)

    def sampled_part(self, episode: Episode, values: Any) -> Any:
        return values[torch.tensor(episode["mask"][1:]).bool()]

    def scores(self, model: Any, episode: Episode) -> list[Any]:
        found = predict(model, episode["tokens"], TEMPERATURE)
        return [self.sampled_part(episode, it) for it in found]

    def values(self, episode: Episode) -> Any:
        hidden = self.model.model(torch.tensor([episode["tokens"]])).last_hidden_state[0, :-1]
        values = hidden @ self.head["value_head.weight"] + self.head["value_head.bias"]
        return self.sampled_part(episode, values)

    def estimates(self, episode: Episode) -> Any:
        gamma, decay = self.settings["gamma"], self.settings["lambda"]
        found, following, estimate, reward = [], 0.0, 0.0, episode["reward"]
        for value in reversed(self.values(episode).tolist()):
            estimate = reward + gamma * following - value + gamma * decay * estimate
            found.append(estimate)
            following, reward = value, 0.0
        return torch.tensor(found[::-1])

    def begin(self) -> None:
        with torch.no_grad():
            self.old = [self.scores(self.model, it)[0] for it in self.episodes]
            if self.head:
                raw = [self.estimates(it) for it in self.episodes]
                self.targets = [self.values(it) + raw[at] for at, it in enumerate(self.episodes)]
                every = torch.cat(raw)
                self.advantages = [(it - every.mean()) / every.std() for it in raw]
                paid = [it["reward"] for it in self.episodes]
                self.is_worse = [it < sum(paid) / len(paid) for it in paid]
                return
        self.advantages = []
        for group in self.groups:
            rewards = torch.tensor([episode["reward"] for episode in group])
            spread = rewards.std() + 1e-6 if self.settings["advantage"] == "normalized" else 1
            self.advantages.extend((rewards - rewards.mean()) / spread)
        self.is_worse = [it < 0 for it in self.advantages]

    def terms(self, at: int) -> Any:
        episode, old, advantage = self.episodes[at], self.old[at], self.advantages[at]
        get, (now, entropy) = self.settings.get, self.scores(self.model, episode)
        ratio = (now - old).mean().exp() if get("ratio") == "sequence" else (now - old).exp()
        limited = ratio.clamp(1 - get("clip_low", 0.2), 1 + get("clip_high", 0.2))
        sampled = self.sampled_part(episode, torch.tensor(episode["sampled"][1:]))
        quotient = (old - sampled).exp()
        importance = {
            "truncated": quotient.clamp(max=get("importance_cap", 2)),
            "masked": quotient * (quotient >= 0.5) * (quotient <= 2),
            "none": torch.ones_like(quotient),
        }[get("importance", "truncated")]
        terms = -importance * torch.minimum(ratio * advantage, limited * advantage)
        start = old.clone().requires_grad_()
        held = 2 * torch.nn.functional.huber_loss(start, sampled, reduction="none", delta=0.5)
        (slope,) = torch.autograd.grad(held.sum(), start)
        hold = quotient.clamp(max=1) if self.is_worse[at] else 1
        terms += self.settings["anchor"] * hold * (held.detach() + slope * (now - old))
        distance = self.scores(self.reference, episode)[0].detach() - now
        terms += get("kl", 0) * (distance.exp() - distance - 1) - get("entropy_bonus", 0) * entropy
        if self.head:
            terms += get("value_weight") * (self.values(episode) - self.targets[at]) ** 2 / 2
        return terms

    def total(self) -> Any:
        losses = [self.terms(at) for at in range(len(self.episodes))]
        if self.settings["average"] == "tokens":
            return torch.cat(losses).mean()
        if self.settings["average"] == "fixed":
            return torch.cat(losses).sum() / (len(losses) * self.settings["fixed_length"])
        return torch.stack([terms.mean() for terms in losses]).mean()


def write(folder: Path, options: dict[str, Any], loss_settings: dict[str, Any]) -> None:
    model = new_model(options)
    if folder.name == "adapter":
        model = get_peft_model(model, LoraConfig(r=3, lora_alpha=2, target_modules="all-linear"))
        scatter(trained_weights(model), 3)
        model.peft_config["default"].base_model_name_or_path = "tests/data/reference/qwen2"
    model.save_pretrained(folder)
    for name in ["generation_config.json", "README.md"]:
        (folder / name).unlink(missing_ok=True)
    groups = new_groups(model)
    objective = Loss(model, groups, loss_settings)
    weights, updates = trained_weights(model) | objective.head, objective.settings["updates"]
    if objective.head:
        save_file(objective.head, folder / "value_head.safetensors")
    optimizer = torch.optim.AdamW(
        [
            {"params": [weight for weight in weights.values() if weight.dim() == 2]},
            {"params": [it for it in weights.values() if it.dim() == 1], "weight_decay": 0.0},
        ],
        lr=OPTIMIZER["learning_rate"],
        betas=(OPTIMIZER["beta1"], OPTIMIZER["beta2"]),
        eps=OPTIMIZER["epsilon"],
        weight_decay=OPTIMIZER["weight_decay"],
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1.0, (step + 1) / OPTIMIZER["warmup_steps"])
    )
    tensors, steps = {}, []
    for step in range(STEPS):
        objective.begin()
        means = {"loss": 0.0, "gradient_norm": 0.0}
        for _ in range(updates):
            optimizer.zero_grad()
            loss = objective.total()
            loss.backward()
            if step == 0 and updates == 1:
                tensors = {f"gradient.{name}": it.grad.clone() for name, it in weights.items()}
            norm = torch.nn.utils.clip_grad_norm_(weights.values(), OPTIMIZER["max_gradient_norm"])
            optimizer.step()
            means["loss"] += loss.item() / updates
            means["gradient_norm"] += norm.item() / updates
        schedule.step()
        steps.append(means)
    tensors |= {f"trained.{name}": weight.detach() for name, weight in weights.items()}
    save_file(tensors, folder / "expected.safetensors")
    settings = {
        "optimizer": OPTIMIZER,
        "loss": loss_settings,
        "sampling": {"temperature": TEMPERATURE},
    }
    run = {"settings": settings, "groups": groups, "steps": steps}
    (folder / "run.json").write_text(json.dumps(run) + "\n")


def scored_variant(root: Path, variant: dict[str, Any]) -> dict[str, Any]:
    """`variant` with a sequence, and the log-probabilities that transformers gives it."""
    draw = random.Random(5)
    tokens = [draw.randrange(VOCABULARY) for _ in range(variant["length"])]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(root / variant["model"], folder, dirs_exist_ok=True)
        path = Path(folder) / "config.json"
        config = json.loads(path.read_text())
        kept = {key: value for key, value in config.items() if key not in variant["drop"]}
        path.write_text(json.dumps(kept | variant["set"]))
        found = predict(AutoModelForCausalLM.from_pretrained(folder), tokens, 1.0)[0]
    return variant | {"tokens": tokens, "logprobs": [round(it, 5) for it in found.tolist()]}


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for name, (options, loss_settings) in MODELS.items():
        write(root / name, options, loss_settings)
    lines = [json.dumps(scored_variant(root, variant)) + "\n" for variant in VARIANTS]
    (root / "variants.jsonl").write_text("".join(lines))
