"""Times whole steps of GRPO in keepfed and in TRL, in turns. Start it through run.sh.

Each side is one run that never reaches its end, and is stopped by a signal during the other's
turn. A turn goes on where the last one stopped, so all that the processes do is in some turn,
also what keepfed's actor samples ahead of its learner.
"""

import json
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import mean
from typing import cast

from account import account
from sums import HERE, start_keepfed, start_trl, trl_name
from torch_model import AUTOCAST, worth_trying
from training_run import Metrics, TrainingRun
from turns import compare, fastest, show

ROUNDS = 5
# Our actor samples for several steps at once, so single steps vary, and it starts with a lead.
OUR_WARM_UP_STEPS = 6
OUR_TURN_STEPS = 6
PEER_WARM_UP_STEPS = 1
PEER_TURN_STEPS = 2
REPLY_TOKENS_TOLERANCE = 0.1


class Side:
    def __init__(self, run: TrainingRun, warm_up_steps: int, turn_steps: int) -> None:
        self.run = run
        self.turn_steps = turn_steps
        self.timed: list[Metrics] = []
        show(f"warming up {run.folder.name}")
        self.advance(warm_up_steps)

    def advance(self, steps: int) -> list[Metrics]:
        self.run.send(signal.SIGCONT)
        metrics = [self.run.next_metrics() for _ in range(steps)]
        self.run.stop()
        return metrics

    def rate(self) -> float:
        if not self.run.is_stopped():
            sys.exit(f"{self.run.folder.name} was woken or ended between its turns")
        started = time.perf_counter()
        self.timed += self.advance(self.turn_steps)
        return self.turn_steps / (time.perf_counter() - started)

    def mean(self, field: str) -> float:
        return mean(step[field] for step in self.timed)


def main() -> None:
    work = Path(sys.argv[1])
    settings: dict[str, object] = {
        "environment.command": [sys.executable, str(HERE / "random_rewards.py")],
        "data.held_out": "",
        # As without an environment. With one, an episode gets room for tools' replies.
        "sampling.max_tokens": 48,
    }
    with ExitStack() as runs:
        peers = {}
        for precision in worth_trying(AUTOCAST):
            run = runs.enter_context(start_trl(work / precision, precision, "--random-rewards"))
            peers[precision] = Side(run, PEER_WARM_UP_STEPS, PEER_TURN_STEPS)
        best = fastest({precision: side.rate for precision, side in peers.items()}, tries=1)
        peer = peers.pop(best)
        # A stopped run keeps its gigabytes.
        for slower in peers.values():
            slower.run.send(signal.SIGKILL)
        run = runs.enter_context(start_keepfed(work / "keepfed", settings))
        ours = Side(run, OUR_WARM_UP_STEPS, OUR_TURN_STEPS)
        row = compare("grpo-step", "steps/s", ours.rate, peer.rate, trl_name(best), ROUNDS)

    our_tokens = ours.mean("sampled_tokens")
    peer_tokens = peer.mean("sampled_tokens")
    if abs(our_tokens / peer_tokens - 1) > REPLY_TOKENS_TOLERANCE:
        sys.exit(f"the two sides did different work: replies of {our_tokens} and {peer_tokens}")
    row |= {"ours_reply_tokens": our_tokens, "peer_reply_tokens": peer_tokens}
    row |= {"ours_trained_tokens": ours.mean("tokens"), "ours_staleness": ours.mean("staleness")}
    row |= {"ours_seconds": account(1 / cast(float, row["ours"]))}
    print(json.dumps([row]))


if __name__ == "__main__":
    main()
