"""A tool that calls a slow HTTP service. The model names an item, sees its price, and repeats it.

Each call blocks only its own thread, so the episodes of a batch all wait at the same time.
"""

import functools
import sys
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import keepfed

# The service is on this machine, so no proxy should be asked for it.
HTTP = build_opener(ProxyHandler({}))


class Prices:
    def __init__(self, url: str) -> None:
        self.url = url
        self.price: str | None = None

    def step(self, text: str, item: str) -> tuple[str | None, dict[str, bool], bool]:
        word = text.strip(" .\n").lower()
        if self.price is None:
            # If the service fails, the exception costs this episode alone.
            with HTTP.open(f"{self.url}?{urlencode({'item': word})}", timeout=30) as response:
                self.price = response.read().decode()
            return self.price, {"asked": word == item}, False
        return None, {"repeated": word.isdigit() and word == self.price}, True


if __name__ == "__main__":
    keepfed.serve(functools.partial(Prices, sys.argv[1]))
