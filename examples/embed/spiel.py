"""AlphaZero for one of OpenSpiel's games: `python spiel.py mancala 5` trains for five minutes.

It needs `pip install open_spiel`, and keepfed's Python package.
"""

import random
import sys

import keepfed
import pyspiel

GAMES = 20


def show(event: keepfed.Event) -> None:
    if event.kind == "step" and event.value["step"] % 500 == 0:
        print("step {step}: {games} games, loss {loss:.2f}".format(**event.value), file=sys.stderr)


def result_against_chance(player: keepfed.Player, start: keepfed.OpenSpiel, side: int) -> float:
    game = start.copy()
    while game.outcome() is None:
        is_ours = game.player() == side
        game.play(player.choose(game).action if is_ours else random.choice(game.legal_actions()))
    return float(game.state.player_return(side))


def main(name: str = "mancala", minutes: str = "5") -> None:
    start = keepfed.OpenSpiel(pyspiel.load_game(name))
    summary = keepfed.train_game(start, {"stop": {"minutes": float(minutes)}}, on_event=show)
    player = keepfed.Player(start, summary["network"], simulations=100)
    sides = [number % start.game.num_players() for number in range(GAMES)]
    wins = sum(result_against_chance(player, start, side) > 0 for side in sides)
    print(f"won {wins} of {GAMES} games against random moves")


if __name__ == "__main__":
    main(*sys.argv[1:])
