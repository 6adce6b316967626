"""Times keepfed's packer and its peers in turns on one core. Start it through run.sh."""

import gc
import json
import os
from functools import partial

from packers import Job, seqpacker_plan, tunix_fill
from turns import ROW_LENGTH, Lengths, Ours, Row, compare, draw_lengths, fastest, histogram


def warm_rate(job: Job, work: int) -> float:
    job()
    return work / job()[0]


def row(name: str, ours: Ours, peer: Job, peer_name: str, lengths: Lengths) -> Row:
    tokens, own = int(lengths.sum()), partial(ours.job, name)
    work, unit = (len(lengths), "sequences/s") if name == "plan" else (tokens, "tokens/s")
    rates = [partial(warm_rate, job, work) for job in (own, peer)]
    found = compare(f"pack-{name}", unit, rates[0], rates[1], peer_name, rounds=9)
    ours_fill, peer_fill = (tokens / (job()[1] * ROW_LENGTH) for job in (own, peer))
    return found | {"ours_fill": ours_fill, "peer_fill": peer_fill, "input": histogram()}


def main() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    gc.disable()
    many = draw_lengths(1_000_000)
    few = many[:4096]
    # These are seqpacker's strategies with the best fill.
    plans = {name: seqpacker_plan(many, name) for name in ("obfd", "bfd", "ffd")}
    best = fastest({name: partial(warm_rate, job, len(many)) for name, job in plans.items()}, 1)
    fill, ours = tunix_fill(few), Ours("pack")
    ours.tell(json.dumps([many.tolist(), few.tolist()]))
    rows = [row("plan", ours, plans[best], f"seqpacker {best}", many)]
    rows += [
        row(name, ours, fill, "Tunix", few) for name in ("fill", "fill-separate", "fill-staged")
    ]
    ours.close()
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
