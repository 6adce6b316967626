"""AlphaZero for a game of your own."""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing import spawn
from typing import Any

from ._game import Game, Rules
from ._learner import Event, run_learner
from ._library import Handle, PathLike, c_text, ffi, lib, struct

# A worker's program. Its arguments are the folder that has this package, and the game's file.
_WORKER = """
import sys
sys.path.append(sys.argv[1])
from keepfed._self_play import _serve
_serve(sys.argv[2])
"""
_is_starting_a_worker = False


def train_game(
    game: Game,
    settings: Mapping[str, Any] | None = None,
    *,
    resume: bool = False,
    on_event: Callable[[Event], None] | None = None,
) -> dict[str, Any]:
    """Trains the game that begins at `game`, with the settings of `keepfed zero train`.

    It returns the summary. Workers get the game as `multiprocessing` would send it, so keep the
    call under `if __name__ == "__main__":`. Ctrl-C stops and saves, as in `train`.
    """
    if _is_starting_a_worker:
        raise RuntimeError('call train_game under `if __name__ == "__main__":`')
    rules = Rules(game, trainable=True)
    preparation = spawn.get_preparation_data("keepfed worker")
    # The script is run again only if the game cannot be had without it.
    pickled = pickle.dumps(game)
    needed = ["sys_path", "sys_argv", "dir"]
    if b"__main__" in pickled:
        needed += ["init_main_from_name", "init_main_from_path"]
    with tempfile.NamedTemporaryFile(prefix="keepfed-game-") as file:
        pickle.dump({key: preparation[key] for key in needed if key in preparation}, file)
        file.write(pickled)
        file.flush()
        site = os.path.dirname(os.path.dirname(__file__))
        words = [c_text(word) for word in (sys.executable, "-c", _WORKER, site, file.name)]
        worker = ffi.new("const char *[]", [*words, ffi.NULL])

        def start(config: Any) -> int:
            return rules.call(lambda at: lib.kf_self_play_run(rules.game, at, config, worker), game)

        return run_learner(start, settings or {}, resume, on_event)


def work(game: Game) -> None:
    """Plays for a run on another host, in the program that `keepfed actor --command` names."""
    rules = Rules(game, trainable=True)
    rules.check(lambda state: lib.kf_self_play_work(rules.game, state), game)


@dataclass(frozen=True)
class Choice:
    action: int
    #: For the player who takes it, from -1 to 1.
    value: float


class Player(Handle):
    """A network, or a run's folder, that was trained on the game that begins at `game`."""

    def __init__(
        self, game: Game, network: PathLike, *, simulations: int = 800, seed: int = 0
    ) -> None:
        rules = self._rules = Rules(game, trainable=True)
        path = c_text(network)
        # The rules hold the interpreter's lock, so more threads would only wait.
        config = struct(
            "kf_engine_config", network=path, simulations=simulations, devices=1, seed=seed
        )

        def create(place: Any) -> int:
            return rules.call(lambda at: lib.kf_player_new(rules.game, at, config, place), game)

        super().__init__("kf_player", create, keeps=rules)

    def choose(self, game: Game) -> Choice:
        """Searches `game`, which is not over."""
        action, value = ffi.new("uint32_t *"), ffi.new("float *")
        self._rules.check(lambda at: self._call(lib.kf_player_choose, at, action, value), game)
        return Choice(action[0], value[0])


def _serve(path: str) -> None:
    global _is_starting_a_worker
    _is_starting_a_worker = True
    with open(path, "rb") as file:
        spawn.prepare(pickle.load(file))
        game = pickle.load(file)
    work(game)
