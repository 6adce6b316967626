"""Keeps an accelerator fed during reinforcement learning.

Timeouts are in seconds, and None waits without end. A wait lets other threads run, and Ctrl-C
ends it. Objects may be shared between threads, and close at the end of a `with` block.
"""

from ._actor import Actor, Prompt, Turn
from ._agent import serve_agent
from ._environment import serve
from ._game import Game
from ._learner import Event, train
from ._library import Corrupt, Error, Full, Taken, lib, text
from ._loans import Lent
from ._open_spiel import OpenSpiel
from ._pack import Layout, Packer, PackSummary, Stream
from ._plan import Parameter, Plan, plan
from ._replay import Replay, Sample
from ._ring import LaneInfo, Reader, Record, Ring, Writer
from ._search import Edge, Go, Search
from ._self_play import Choice, Player, train_game, work
from ._slots import Publisher, Slots
from ._trajectory import Span, Trajectory

__version__: str = text(lib.kf_version())
__all__ = [
    "Actor",
    "Choice",
    "Corrupt",
    "Edge",
    "Error",
    "Event",
    "Full",
    "Game",
    "Go",
    "LaneInfo",
    "Layout",
    "Lent",
    "OpenSpiel",
    "PackSummary",
    "Packer",
    "Parameter",
    "Plan",
    "Player",
    "Prompt",
    "Publisher",
    "Reader",
    "Record",
    "Replay",
    "Ring",
    "Sample",
    "Search",
    "Slots",
    "Span",
    "Stream",
    "Taken",
    "Trajectory",
    "Turn",
    "Writer",
    "plan",
    "serve",
    "serve_agent",
    "train",
    "train_game",
    "work",
]
