"""A game of your own, as the library calls it."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from ._library import c_text, check, ffi, pointer, struct, vector


class Game(Protocol):
    """The state of a game for one player, or for two where one's gain is the other's loss.

    It may also have:
        player() -> int        whose turn it is, 0 or 1, also once the game is over. A game with
                               extra turns, or for one player, must say; others alternate.
        copy() -> Game         a quicker way than copy.deepcopy.

    To be trained, it needs the first two of:
        name: str
        planes() -> array      the observation, as [planes, height, width].
        symmetries() -> list   for each, a pair: where each point of a plane goes, and what each
                               action becomes.
        max_moves: int         random play must end within so many; by default 1,000.
    """

    @property
    def actions(self) -> int:
        """The length of a policy. Every action is below it."""

    def legal_actions(self) -> Sequence[int]: ...

    def play(self, action: int) -> None: ...

    def outcome(self) -> float | None:
        """Once the game is over, its value from -1 to 1 for the player whose turn it would be."""


class Rules:
    """The kf_game of `start`. A state in C is a number, under which the object is kept here.

    What a game's method raises is kept too. The library is told that a rule was broken, and the
    exception is raised again when its call has ended.
    """

    def __init__(self, start: Any, *, trainable: bool) -> None:
        self._states: dict[int, Any] = {}
        self._numbers = itertools.count()
        self._raised: list[BaseException] = []
        self._copy: Callable[[Any], Any] = getattr(type(start), "copy", copy.deepcopy)
        self._actions = start.actions
        fields = {
            "legal_actions": self._callback("size_t", "uint32_t *", self._legal_actions),
            "play": self._callback("void", "uint32_t", lambda game, action: game.play(action)),
            "outcome": self._callback("int32_t", "float *", self._outcome, error=1),
            "copy": ffi.callback("void(void *, void *, void *)", self._make, onerror=self._keep),
            "destroy": ffi.callback("void(void *, void *)", self._destroy, onerror=self._keep),
        }
        if hasattr(start, "player"):
            fields["player"] = self._callback("uint32_t", "", lambda game: game.player())
        if trainable:
            fields |= self._observation(start)
        # C points into these.
        self._fields = fields
        self.game = struct("kf_game", actions=self._actions, state_bytes=8, **fields)

    def state(self, address: Any) -> Any:
        return self._states[ffi.cast("uint64_t *", address)[0]]

    def call(self, function: Callable[[Any], int], game: Any) -> int:
        """The status of `function`, which gets the address of `game`."""
        number = next(self._numbers)
        self._states[number] = game
        try:
            return self.raising(function(ffi.new("uint64_t *", number)))
        finally:
            del self._states[number]

    def raising(self, status: int) -> int:
        """Raises what a game's method has raised, or else returns `status`."""
        if self._raised:
            raise self._raised[0]
        return status

    def check(self, function: Callable[[Any], int], game: Any) -> None:
        """As `call`, when nothing in the library outlasts it that a fault could have spoilt."""
        try:
            check(self.call(function, game))
        finally:
            self._raised.clear()

    def _observation(self, start: Any) -> dict[str, Any]:
        self._shape = np.shape(start.planes())
        if len(self._shape) != 3:
            raise ValueError(f"planes() must be [planes, height, width], not {self._shape}")
        planes, height, width = self._shape
        symmetries = list(start.symmetries()) if hasattr(start, "symmetries") else []
        for number, (points, actions) in enumerate(symmetries):
            if (np.size(points), np.size(actions)) != (height * width, self._actions):
                raise ValueError(f"symmetry {number} is no permutation of all points and actions")
        points, actions = (
            pointer("uint32_t", vector(np.ravel([it[part] for it in symmetries]), np.uint32))
            for part in (0, 1)
        )
        return {
            "name": c_text(start.name),
            "planes": planes,
            "height": height,
            "width": width,
            "write_planes": self._callback("void", "float *", self._write_planes),
            "symmetries": len(symmetries),
            "symmetry_points": points,
            "symmetry_actions": actions,
            "max_moves": getattr(start, "max_moves", 0),
        }

    def _callback(
        self, returns: str, argument: str, method: Callable[..., Any], error: int | None = None
    ) -> Any:
        def call(_context: Any, address: Any, *rest: Any) -> Any:
            result = method(self.state(address), *rest)
            return None if returns == "void" else result

        signature = f"{returns}(void *, void *{', ' if argument else ''}{argument})"
        return ffi.callback(signature, call, error=error, onerror=self._keep)

    def _keep(self, _kind: object, error: BaseException, _traceback: object) -> None:
        self._raised.append(error)

    def _make(self, _context: Any, to: Any, source: Any) -> None:
        number = ffi.cast("uint64_t *", to)[0] = next(self._numbers)
        self._states[number] = self._copy(self.state(source))

    def _destroy(self, _context: Any, address: Any) -> None:
        self._states.pop(ffi.cast("uint64_t *", address)[0], None)

    def _legal_actions(self, game: Any, room: Any) -> int:
        legal = list(game.legal_actions())
        # The library refuses the count of a list that is too long.
        if len(legal) <= self._actions:
            room[0 : len(legal)] = legal
        return len(legal)

    def _outcome(self, game: Any, value: Any) -> int:
        # With no value written, the library takes the game for broken.
        if self._raised:
            return 1
        outcome = game.outcome()
        if outcome is not None:
            value[0] = outcome
        return outcome is not None

    def _write_planes(self, game: Any, room: Any) -> None:
        # Until they are written, they are not finite.
        room[0] = float("nan")
        planes = np.ascontiguousarray(game.planes(), np.float32)
        if planes.shape != self._shape:
            raise ValueError(f"planes() gave the shape {planes.shape}, and first {self._shape}")
        ffi.memmove(room, planes, planes.nbytes)
