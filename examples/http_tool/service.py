"""A slow service on this machine: GET /?item=apples gives that item's price of the moment."""

import random
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

ITEMS = {"apples", "books", "coins", "cards", "pens", "cups", "hats", "eggs"}


class Prices(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        time.sleep(0.5 * random.lognormvariate(0, 1))
        item = parse_qs(urlsplit(self.path).query).get("item", [""])[0]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(random.randint(10, 99) if item in ITEMS else "unknown").encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    # A whole batch of episodes connects at once.
    request_queue_size = 1024


if __name__ == "__main__":
    server = Server(("127.0.0.1", int(sys.argv[1])), Prices)
    print(f"http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
