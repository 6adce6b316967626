"""Times a call of a tiny program through keepfed and through JAX. Start it through run.sh."""

import json
import time
from collections.abc import Callable
from functools import partial

import jax
from turns import Ours, compare, fastest

CALLS = 50_000


def rate(program: Callable[[jax.Array], jax.Array]) -> float:
    argument = jax.numpy.zeros(8)
    started = time.perf_counter()
    for _ in range(CALLS):
        program(argument).block_until_ready()
    return CALLS / (time.perf_counter() - started)


def main() -> None:
    traced = jax.jit(lambda values: values + 1)
    peers = {"jit": traced, "compiled": traced.lower(jax.numpy.zeros(8)).compile()}
    best = fastest({name: partial(rate, program) for name, program in peers.items()})
    ours = Ours("dispatch")
    own, name = partial(ours.rate, str(CALLS)), f"JAX {jax.__version__}, {best}"
    own()
    print(json.dumps([compare("dispatch", "calls/s", own, partial(rate, peers[best]), name, 9)]))
    ours.close()


if __name__ == "__main__":
    main()
