"""Trains examples/sums with TRL until it is killed, and writes metrics.jsonl as keepfed does."""

import argparse
import json
import os
import random
import subprocess
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from datasets import Dataset
from sums import ENDLESS_STEPS, SETTINGS, read_records
from torch_model import AUTOCAST, load
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer


class Sums(TrainerCallback):
    """TRL's trainer with the example's settings, and what it calls for rewards and after steps."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.sampled_tokens = 0.0
        batch = SETTINGS["batch"]
        config = GRPOConfig(
            output_dir=str(arguments.folder),
            seed=arguments.seed,
            use_cpu=True,
            bf16=arguments.precision == AUTOCAST,
            per_device_train_batch_size=batch["groups"] * batch["group_size"],
            num_generations=batch["group_size"],
            max_completion_length=SETTINGS["sampling"]["max_new_tokens"],
            temperature=1.0,
            loss_type="grpo",
            beta=0.0,
            activation_checkpointing=False,
            max_steps=ENDLESS_STEPS,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        model = load(arguments.model, arguments.precision)
        rate = SETTINGS["optimizer"]["learning_rate"]
        warmup_steps = SETTINGS["optimizer"]["warmup_steps"]
        optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.0, fused=True)
        # keepfed's warm-up. That of transformers would spend its first step at a rate of zero.
        warmup = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: (step + 1) / max(warmup_steps, step + 1)
        )
        self.trainer = GRPOTrainer(
            model,
            reward_funcs=self.reward,
            args=config,
            train_dataset=Dataset.from_list(read_records("train")),
            callbacks=[self],
            optimizers=(optimizer, warmup),
        )
        self.tokenizer = self.trainer.processing_class

    def score(
        self, prompts: list[Any], answers: list[int], replies: list[list[int]]
    ) -> list[float]:
        """Asks keepfed, so that both sides learn by the very same rule."""
        lines = []
        for messages, answer, tokens in zip(prompts, answers, replies, strict=True):
            record = {
                "prompt": messages[-1]["content"],
                "answer": answer,
                "reply": self.tokenizer.decode(tokens, skip_special_tokens=True),
                "cut_short": self.tokenizer.eos_token_id not in tokens,
            }
            lines.append(json.dumps(record))
        rule = SETTINGS["data"]["reward"]
        command = [os.environ["KEEPFED"], "score", "-", "--json", f"--reward={rule}"]
        verdicts = subprocess.check_output(command, input="\n".join(lines), text=True)
        return [
            json.loads(verdict)["reward"] for verdict in verdicts.removesuffix("\n").split("\n")
        ]

    def reward(
        self, prompts: list[Any], answer: list[int], completion_ids: list[list[int]], **_: object
    ) -> list[float]:
        self.sampled_tokens = mean(map(len, completion_ids))
        if self.arguments.random_rewards:
            return [random.random() for _ in completion_ids]
        return self.score(prompts, answer, completion_ids)

    def held_out_reward(self) -> float:
        """Only samples, where `trainer.evaluate` would also compute a loss."""
        records = read_records("held_out") * self.arguments.samples
        prompts = [record["prompt"] for record in records]
        inputs = self.tokenizer.apply_chat_template(
            prompts,
            add_generation_prompt=True,
            padding=True,
            return_tensors="pt",
            tokenizer_kwargs={"padding_side": "left"},
        )
        output = self.trainer.model.generate(
            **inputs, generation_config=self.trainer.generation_config
        )
        replies = output[:, inputs["input_ids"].shape[1] :].tolist()
        return mean(self.score(prompts, [record["answer"] for record in records], replies))

    def write_metrics(self, **fields: float) -> None:
        with (self.arguments.folder / "metrics.jsonl").open("a") as file:
            print(json.dumps({"step": self.trainer.state.global_step, **fields}), file=file)

    def evaluate_if_due(self) -> None:
        every_steps = self.arguments.evaluate_every
        if every_steps and self.trainer.state.global_step % every_steps == 0:
            self.write_metrics(held_out_reward=self.held_out_reward())

    def on_train_begin(self, *_: object, **__: object) -> None:
        self.evaluate_if_due()

    def on_step_end(self, *_: object, **__: object) -> None:
        self.write_metrics(sampled_tokens=self.sampled_tokens)
        self.evaluate_if_due()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the model's folder")
    parser.add_argument("folder", type=Path)
    parser.add_argument("precision")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--random-rewards", action="store_true")
    parser.add_argument("--evaluate-every", type=int, default=0, metavar="STEPS")
    parser.add_argument("--samples", type=int, default=1, help="for each held-out prompt")
    Sums(parser.parse_args()).trainer.train()


if __name__ == "__main__":
    main()
