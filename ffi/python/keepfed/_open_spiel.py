"""OpenSpiel's games, for the search and for self-play."""

import copy
import re
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

# What keepfed needs of a game's type, by the field that says so.
_NEEDED = {
    "dynamics": ("SEQUENTIAL",),
    "chance_mode": ("DETERMINISTIC",),
    "information": ("PERFECT_INFORMATION",),
}
# These names belong to keepfed's own games, whose planes differ.
_BUILT_IN = ("go", "connect_four")


class OpenSpiel:
    """A state of an OpenSpiel game of perfect information and no chance, as a `Game`.

    `game` is what `pyspiel.load_game` gives. `state` is OpenSpiel's own, by default the first.
    """

    def __init__(self, game: Any, state: Any = None) -> None:
        kind = game.get_type()
        needed = _NEEDED | (
            {"utility": ("ZERO_SUM", "CONSTANT_SUM")} if game.num_players() > 1 else {}
        )
        for field, allowed in needed.items():
            found = getattr(kind, field).name
            if found not in allowed:
                raise ValueError(f"the {field} of {kind.short_name} is {found}, not {allowed[0]}")
        if game.num_players() > 2:
            raise ValueError(f"{kind.short_name} has {game.num_players()} players, not 1 or 2")
        self.game = game
        self.state = game.new_initial_state() if state is None else state
        self.name: str = re.sub(r"\W+", "_", str(game), flags=re.ASCII).strip("_")[:64]
        if self.name in _BUILT_IN:
            self.name = f"open_spiel_{self.name}"
        self.actions: int = game.num_distinct_actions()
        self.max_moves: int = game.max_game_length()

    def copy(self) -> Self:
        other = copy.copy(self)
        other.state = self.state.clone()
        return other

    def legal_actions(self) -> list[int]:
        actions: list[int] = self.state.legal_actions()
        return actions

    def play(self, action: int) -> None:
        self.state.apply_action(action)

    def player(self) -> int:
        """Once the game is over, it is the first."""
        return max(0, int(self.state.current_player()))

    def outcome(self) -> float | None:
        if not self.state.is_terminal():
            return None
        least, most = self.game.min_utility(), self.game.max_utility()
        return float(2 * (self.state.player_return(0) - least) / (most - least) - 1)

    def planes(self) -> NDArray[np.float32]:
        """The mover's observation, and a plane that says who that is: many games leave it out."""
        shape = self.game.observation_tensor_shape()
        board = shape[-2:] if len(shape) > 1 else [1, 1]
        player = self.player()
        seen = np.reshape(self.state.observation_tensor(player), (-1, *board))
        return np.concatenate([seen, np.full((1, *board), player)], dtype=np.float32)
