import functools
import inspect
import os
import random
import subprocess
import sys
from pathlib import Path

import keepfed
import numpy as np
import pyspiel
import pytest

TINY = {
    "network": {"blocks": 1, "filters": 16},
    "search": {"simulations": 8},
    "replay": {"warm_up": 100},
    "learner": {"batch": 16},
    # These runs can end within a second, and must still play with what they have learnt.
    "workers": {"count": 1, "games": 8, "refresh_seconds": 0.01},
}


class Puzzle:
    """One player picks four bits, and only one choice wins."""

    name, actions = "puzzle", 2

    def __init__(self):
        self.bits = []

    def legal_actions(self):
        return [0, 1]

    def play(self, action):
        self.bits.append(action)

    def player(self):
        return 0

    def outcome(self):
        return None if len(self.bits) < 4 else 1 if self.bits == [1, 0, 1, 1] else -1

    def planes(self):
        signs = [2 * bit - 1 for bit in self.bits] + [0] * 4
        return np.reshape(signs[:4], (4, 1, 1))


def flat(actions):
    return lambda leaves: (np.zeros((len(leaves), actions)), np.zeros(len(leaves)))


def test_the_search_keeps_the_win_in_open_spiels_kalah():
    game = pyspiel.load_game("mancala")
    states = {}

    def key(state):
        found = (str(state), state.current_player())
        states.setdefault(found, state)
        return found

    @functools.cache
    def for_first(found):
        state = states[found]
        if state.is_terminal():
            return state.returns()[0]
        best = max if state.current_player() == 0 else min
        return best(for_first(key(state.child(it))) for it in state.legal_actions())

    chance = random.Random(1)
    tried = 0
    while tried < 20:
        state = game.new_initial_state()
        while (
            not state.is_terminal() and sum(np.delete(state.observation_tensor(0)[:14], [0, 7])) > 8
        ):
            state.apply_action(chance.choice(state.legal_actions()))
        if state.is_terminal():
            continue
        sign = 1 - 2 * state.current_player()
        values = {it: sign * for_first(key(state.child(it))) for it in state.legal_actions()}
        if max(values.values()) > min(values.values()):
            tried += 1
            search = keepfed.Search(keepfed.OpenSpiel(game, state))
            search.run(flat(14), 2000)
            assert values[search.choose()] == max(values.values()), state


def test_a_game_in_the_script_itself_is_trained_and_played(tmp_path):
    main = f"""
if __name__ == "__main__":
    game = Puzzle()
    summary = keepfed.train_game(game, {TINY | {"stop": {"steps": 1000}}})
    # One simulation leaves the choice to the policy.
    player = keepfed.Player(game, "runs/puzzle", simulations=1)
    while game.outcome() is None:
        game.play(player.choose(game).action)
    print(summary["steps"], game.bits)
"""
    (tmp_path / "puzzle.py").write_text(
        f"import keepfed, numpy as np\n{inspect.getsource(Puzzle)}{main}"
    )
    done = subprocess.run(
        [sys.executable, "puzzle.py"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.stdout == "1000 [1, 0, 1, 1]\n", done.stderr


def test_an_open_spiel_game_is_trained_and_its_network_serves_no_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    game = keepfed.OpenSpiel(pyspiel.load_game("dots_and_boxes(num_rows=1,num_cols=2)"))
    kinds = set()
    rating = {"every_steps": 5, "games": 2, "simulations": 2}
    settings = TINY | {"stop": {"steps": 150}, "rating": rating}
    summary = keepfed.train_game(game, settings, on_event=lambda it: kinds.add(it.kind))
    assert kinds == {"note", "step", "rated", "saved"}
    assert Path(summary["network"]).parent.name == game.name
    player = keepfed.Player(game, summary["network"])
    spoilt = game.copy()
    spoilt.planes = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        player.choose(spoilt)
    assert player.choose(game).action in game.legal_actions()
    with pytest.raises(keepfed.Error, match="plays dots_and_boxes.*, not puzzle"):
        keepfed.Player(Puzzle(), summary["network"])


@pytest.mark.parametrize(
    "name, cause",
    [("backgammon", "chance_mode"), ("phantom_ttt", "information"), ("matrix_rps", "dynamics")],
)
def test_other_kinds_of_game_are_refused(name, cause):
    with pytest.raises(ValueError, match=f"the {cause} of {name}"):
        keepfed.OpenSpiel(pyspiel.load_game(name))


@pytest.mark.parametrize(
    "method, fault, kind, cause",
    [
        ("planes", lambda _: np.full((4, 1, 1), np.inf), keepfed.Error, "plane 0 holds inf"),
        ("planes", lambda it: np.zeros((1 + len(it.bits), 1, 1)), ValueError, "the shape"),
        ("symmetries", lambda _: [([0], [1, 1])], keepfed.Error, "no permutation of the 2 actions"),
        ("outcome", lambda _: None, keepfed.Error, "has not ended after 1000 moves"),
        (
            "legal_actions",
            lambda _: range(5),
            keepfed.Error,
            '"puzzle" is broken: at the start: .* gave 5',
        ),
        ("play", lambda _, action: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_broken_game_is_named_before_training(tmp_path, monkeypatch, method, fault, kind, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pickle.dumps", lambda _: b"")
    monkeypatch.setattr(Puzzle, method, fault, raising=False)
    with pytest.raises(kind, match=cause):
        keepfed.train_game(Puzzle())
    assert os.listdir() == []


def test_what_a_game_raises_in_a_search_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(
        Puzzle, "legal_actions", lambda it: [0, 1] if len(it.bits) < 2 else {}["missing"]
    )
    with pytest.raises(KeyError, match="missing"):
        keepfed.Search(Puzzle()).run(flat(2), 100)
