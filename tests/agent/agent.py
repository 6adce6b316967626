"""An agent of the tests. A record's `kind` says what it does with its history, or how it fails."""

import http.client
import json
import os
import select
import subprocess
import sys
import threading
import time


class Client:
    def __init__(self, key):
        self.key = key

    def send(self, messages, headers=(), **more):
        address = os.environ["OPENAI_BASE_URL"].split("/")[2]
        connection = http.client.HTTPConnection(address)
        headers = {"Authorization": f"Bearer {self.key}", **dict(headers)}
        body = json.dumps({"model": "any", "messages": messages, **more})
        connection.request("POST", "/v1/chat/completions", body, headers)
        return connection

    def post(self, messages, **more):
        connection = self.send(messages, **more)
        response = connection.getresponse()
        body = json.loads(response.read())
        connection.close()
        return response.status, body

    def ask(self, messages, **more):
        status, body = self.post(messages, **more)
        assert status == 200 and body["choices"][0]["logprobs"] is None, body
        return body["choices"][0]["message"]


def user(text):
    return {"role": "user", "content": text}


def note(file, line):
    with open(file, "a") as out:
        out.write(f"{line}\n")


def play(record, client):
    kind, first = record["kind"], [user(record["prompt"])]
    if kind == "given_up":
        unread = client.send(first)
        select.select([unread.sock], [], [])
        unread.close()
    if kind == "retried":
        client.ask(first)
    reply = client.ask(first, headers={"x-stainless-retry-count": str(int(kind == "retried"))})
    second = [*first, reply, user("1")]
    chat = [*second, client.ask(second, temperature=0, top_p=0.5), user("2")]
    match kind:
        case "trim":
            client.ask([first[0], *chat[3:]])
        case "rewrite":
            client.ask([*first, {"role": "assistant", "content": "fed fed fed"}, *chat[2:]])
        case "branch":
            branches = [chat, [*first, reply, user("3")]]
            threads = [threading.Thread(target=client.ask, args=[it]) for it in branches]
            [it.start() for it in threads]
            [it.join() for it in threads]
        case _:
            client.ask(chat)
    return len(reply["content"])


def fail(kind, client):
    """What one episode of each group does. It returns only where the episode goes on."""
    note("keys", client.key)
    with open("keys") as keys:
        expired = keys.read().split()[:-1]
    for key in ["wrong", *expired]:
        status, body = Client(key).post([user("1")])
        assert (status, body["error"]["code"]) == (401, "invalid_api_key")
    print(f"my key is {client.key}", file=sys.stderr)
    print("x" * (2**16 - len(kind) ** 2) + client.key, file=sys.stderr)
    # One stays in the group and holds the output open, and the other is as far away as can be.
    for leaves in (False, True):
        note("pids", subprocess.Popen(["/bin/sleep", "600"], start_new_session=leaves, env={}).pid)
    note("pids", os.getpid())
    if kind == "hang":
        time.sleep(600)
    if kind == "crash":
        status, body = client.post([user("1" * 500)])
        sys.exit(3 if (status, body["error"]["code"]) == (400, "context_length_exceeded") else 0)
    client.ask([user(client.key)])
    if kind == "mute":
        print(f"done with {client.key}")
        sys.exit(0)


def is_first_of(kind):
    try:
        os.mkdir(kind)
    except FileExistsError:
        return False
    return True


if "KEEPFED_PERSISTENT" in os.environ:
    print('{"ready": 1}', flush=True)
    for line in sys.stdin:
        reset = json.loads(line)
        reward = play(reset["data"], Client(reset["api_key"]))
        print(json.dumps({"episode": reset["episode"], "reward": reward}), flush=True)
else:
    record = json.load(sys.stdin)
    client = Client(os.environ["OPENAI_API_KEY"])
    if "failure" in record and is_first_of(record["failure"]):
        fail(record["failure"], client)
    print("thinking")
    print(json.dumps({"length": play(record, client), "one": record["one"] == 10**30 + 1}))
