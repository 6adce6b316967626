"""Times keepfed's engine and KataGo in turns, on one network. Start it through run.sh."""

import json
import sys
from pathlib import Path

from gtp import Engine, compare_engines, use_two_cores

VISITS = 800
NETWORK = "etc/conda/test-files/katago/0/cpp/tests/models/g170-b6c96-s175395328-d26788732.bin.gz"
CONFIG = Path(__file__).with_name("katago.cfg")


def main() -> None:
    folder = Path(sys.argv[1])
    network = folder / NETWORK
    use_two_cores()
    katago = [str(folder / "bin/katago"), "gtp", "-config", str(CONFIG), "-model", str(network)]
    peers = {}
    for threads in (2, 4, 8):
        settings = f"maxVisits={VISITS},numSearchThreads={threads}"
        engine = Engine([*katago, "-override-config", settings], VISITS)
        peers[f"KataGo, {threads} search threads"] = engine
    print(json.dumps([compare_engines("katago-visits", network, VISITS, peers)]))


if __name__ == "__main__":
    main()
