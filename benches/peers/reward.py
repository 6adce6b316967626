"""Times keepfed and TRL from a cold start to a held-out reward. Start it through run.sh."""

import json
import os
import sys
import time
from dataclasses import asdict, dataclass
from math import inf
from pathlib import Path

from sums import start_keepfed, start_trl, trl_name
from torch_model import AUTOCAST, FLOAT32, worth_trying
from training_run import TrainingRun
from turns import Row, show, spreads

TARGET = 0.9
MAX_STEPS = 60
EVALUATE_EVERY_STEPS = 5
SAMPLES = 4


@dataclass
class Outcome:
    """A run up to its first evaluation that reaches the target, or else until it was given up."""

    reached: bool
    steps: int
    seconds: float
    # The evaluation before the first step stays in, since nothing shows when it begins.
    seconds_without_evaluations: float
    peak_gigabytes: float
    held_out_rewards: list[float]


def follow(run: TrainingRun, max_seconds: float = inf) -> Outcome:
    rewards = []
    evaluation_seconds = 0.0
    step_ended = None
    with run:
        while True:
            metrics = run.next_metrics(watch_memory=True)
            seconds = time.perf_counter() - run.started
            step = metrics["step"]
            if "held_out_reward" not in metrics:
                step_ended = seconds
                if seconds > max_seconds:
                    break
                continue
            if step_ended is not None:
                evaluation_seconds += seconds - step_ended
            rewards.append(metrics["held_out_reward"])
            show(f"{run.folder.name}: {rewards[-1]:.3f} after {step} steps and {seconds:.0f} s")
            if rewards[-1] >= TARGET or step >= MAX_STEPS:
                break
        run.sample_memory()
    outcome = Outcome(
        reached=rewards[-1] >= TARGET,
        steps=step,
        seconds=seconds,
        seconds_without_evaluations=seconds - evaluation_seconds,
        peak_gigabytes=run.peak_bytes / 1e9,
        held_out_rewards=rewards,
    )
    # At once, so that it outlasts an interrupt.
    (run.folder / "outcome.json").write_text(json.dumps(asdict(outcome)))
    return outcome


def cost_row(field: str, ours: list[Outcome], peer: list[Outcome]) -> Row:
    """Less is better here, so the ratio is the peer's figure over ours."""
    own_costs = [getattr(outcome, field) for outcome in ours]
    peer_costs = [getattr(outcome, field) for outcome in peer]
    ratios = [other / own for own, other in zip(own_costs, peer_costs, strict=True)]
    return spreads(ours=own_costs, peer=peer_costs, ratio=ratios) | {
        "ours_unfinished": sum(not outcome.reached for outcome in ours),
        "peer_unfinished": sum(not outcome.reached for outcome in peer),
    }


def our_outcome(work: Path, seed: int) -> Outcome:
    settings: dict[str, object] = {
        "seed": seed,
        "held_out.every_steps": EVALUATE_EVERY_STEPS,
        "held_out.samples": SAMPLES,
    }
    return follow(start_keepfed(work / f"keepfed-{seed}", settings))


def peer_outcomes(work: Path, seed: int, precisions: list[str]) -> dict[str, Outcome]:
    """Gives up on a precision once it has taken longer than another needed."""
    flags = [f"--seed={seed}", f"--evaluate-every={EVALUATE_EVERY_STEPS}", f"--samples={SAMPLES}"]
    outcomes: dict[str, Outcome] = {}
    for precision in precisions:
        best_seconds = min((it.seconds for it in outcomes.values() if it.reached), default=inf)
        run = start_trl(work / f"trl-{precision}-{seed}", precision, *flags)
        outcomes[precision] = follow(run, best_seconds)
    return outcomes


def main() -> None:
    work = Path(sys.argv[1])
    seeds = [int(seed) for seed in os.environ.get("SEEDS", "1 2 3").split()]
    # bfloat16 makes quicker steps but needs more, so only a whole run shows which is better.
    precisions = worth_trying(AUTOCAST)
    if chosen := os.environ.get("TRL_PRECISION"):
        if chosen not in (FLOAT32, AUTOCAST):
            sys.exit(f"TRL_PRECISION is {FLOAT32} or {AUTOCAST}, not {chosen}")
        precisions = [chosen]
    ours = []
    peer = []
    for seed in seeds:
        ours.append(our_outcome(work, seed))
        outcomes = peer_outcomes(work, seed, precisions)
        precision = min(outcomes, key=lambda it: (not outcomes[it].reached, outcomes[it].seconds))
        peer.append(outcomes[precision])
        precisions = [precision]
    rows = [
        {"name": name, "unit": unit, "peer_name": trl_name(precision)} | cost_row(field, ours, peer)
        for name, unit, field in (
            ("reward-seconds", "s", "seconds"),
            ("reward-training", "s", "seconds_without_evaluations"),
            ("reward-steps", "steps", "steps"),
            ("reward-memory", "GB", "peak_gigabytes"),
        )
    ]
    rows[0] |= {
        "seeds": seeds,
        "ours_runs": list(map(asdict, ours)),
        "peer_runs": list(map(asdict, peer)),
    }
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
