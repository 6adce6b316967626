"""Go, and a search of it or of your own game, with your own network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._game import Game, Rules
from ._library import ALMOST_ZERO, Handle, as_dataclass, check, ffi, found, lib, pointer, struct

#: From the leaves to logits [leaves, actions] and values [leaves]. Go's leaves come as planes
#: [leaves, 17, size, size], and your own game's as a list of states, which must not be changed.
Evaluate = Callable[[Any], tuple[ArrayLike, ArrayLike]]


def _planes(states: Any, count: int, size: int) -> NDArray[np.float32]:
    planes = np.empty((count, lib.KF_GO_PLANES, size, size), np.float32)
    check(lib.kf_go_write_planes(states, count, 0, pointer("float", planes), planes.size))
    return planes


class Go(Handle):
    """A game. A move is size * row + column, with A1 as 0, and size * size is the pass."""

    def __init__(self, size: int = 9, komi: float = 7.5, handicap: int = 0) -> None:
        super().__init__("kf_go", lib.kf_go_new, size, komi, handicap)
        self._size = size

    @property
    def is_over(self) -> bool:
        return bool(self._info().is_over)

    @property
    def score(self) -> float:
        """Black's lead if the game ended now, after komi."""
        return float(self._info().score)

    def play(self, action: int) -> None:
        check(self._call(lib.kf_go_play, action))

    def undo(self) -> bool:
        return found(self._call(lib.kf_go_undo))

    def legal_moves(self) -> list[int]:
        moves = ffi.new("uint32_t[]", self._size**2 + 1)
        return list(moves[0 : self._output("size_t", lib.kf_go_get_moves, moves, len(moves))])

    def planes(self) -> NDArray[np.float32]:
        """AlphaGo Zero's input, as [17, size, size]."""
        with self._lock:
            return _planes([self._raw], 1, self._size).squeeze(0)


@dataclass(frozen=True)
class Edge:
    action: int
    visits: int
    prior: float
    #: For the player at the root, or NaN without a visit.
    value: float


class Search(Handle):
    """A tree from a copy of `go`, or of a state of your own game.

    `noise` is Dirichlet's concentration and share at the root.
    """

    def __init__(
        self,
        go: Go | Game,
        *,
        c_puct: float = 1.25,
        noise: tuple[float, float] = (0, 0),
        temperature_moves: int = 0,
        seed: int = 0,
    ) -> None:
        # In C, a share of 0 beside a concentration would choose the default.
        alpha, share = noise if noise[1] else (0, 0)
        exploration = struct("kf_exploration", noise_alpha=alpha, noise_share=share)
        config = struct(
            "kf_tree_config",
            c_puct=c_puct or ALMOST_ZERO,
            temperature=1,
            temperature_moves=temperature_moves,
            seed=seed,
            exploration=exploration,
        )
        self._rules: Rules | None = None
        if isinstance(go, Go):
            super().__init__("kf_tree", go._call, lib.kf_tree_new_go, config)
            self._size, self._actions = go._size, go._size**2 + 1
            return
        rules = self._rules = Rules(go, trainable=False)

        def plant(place: Any) -> int:
            return rules.call(lambda state: lib.kf_tree_new(rules.game, state, config, place), go)

        super().__init__("kf_tree", plant, keeps=rules)
        self._actions = go.actions

    def run(self, evaluate: Evaluate, simulations: int, batch_size: int = 16) -> None:
        """Searches until the root has `simulations`. Values are -1 to 1, for the player to move."""
        states = ffi.new("const void *[]", batch_size)
        with Handle("kf_batch", self._call, lib.kf_batch_new) as batch:
            while not self._is_done(simulations):
                selected = ffi.new("size_t *")
                status = batch._call(lib.kf_batch_select, simulations, states, batch_size, selected)
                check(self._raising(status))
                count = selected[0]
                if count == 0:
                    continue
                evaluation = evaluate(self._leaves(states, count))
                logits, values = (np.ascontiguousarray(it, np.float32) for it in evaluation)
                if (logits.shape, values.shape) != ((count, self._actions), (count,)):
                    raise ValueError(
                        f"expected logits {(count, self._actions)} and values {(count,)}, "
                        f"not {logits.shape} and {values.shape}"
                    )
                arrays = pointer("float", logits), pointer("float", values)
                check(batch._call(lib.kf_batch_complete, *arrays, count))

    def edges(self) -> list[Edge]:
        """The root's moves, the most visited first."""
        edges = ffi.new("kf_edge[]", self._actions)
        count = self._output("size_t", lib.kf_tree_get_edges, edges, len(edges))
        return [as_dataclass(Edge, edge) for edge in edges[0:count]]

    def policy(self) -> NDArray[np.float32]:
        """What to train the policy toward."""
        policy = np.empty(self._actions, np.float32)
        check(self._call(lib.kf_tree_get_policy, pointer("float", policy), len(policy)))
        return policy

    def choose(self) -> int | None:
        """The move to play, or None once the game is over or before a search."""
        action = ffi.new("uint32_t *")
        return action[0] if found(self._call(lib.kf_tree_choose, action)) else None

    def play(self, action: int) -> None:
        """Plays at the root, and keeps what is known below that move."""
        check(self._call(lib.kf_tree_play, action))

    def _call(self, function: Callable[..., int], *arguments: Any) -> int:
        return self._raising(super()._call(function, *arguments))

    def _raising(self, status: int) -> int:
        return self._rules.raising(status) if self._rules else status

    def _leaves(self, states: Any, count: int) -> Any:
        if self._rules is None:
            return _planes(states, count, self._size)
        return [self._rules.state(state) for state in states[0:count]]

    def _is_done(self, simulations: int) -> bool:
        info = self._info()
        return bool(info.simulations >= simulations or info.is_full)
