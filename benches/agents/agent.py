"""An agent whose tool takes a second. It writes down how many episodes are in flight."""

import asyncio
import json
import random
import sys
import time
from urllib.parse import urlsplit

import keepfed

TOOL_SECONDS = 1.0
RESULT_TOKENS = int(sys.argv[1])
Chat = list[dict[str, str]]


class Connection:
    """OpenAI's client would take a core of its own at this rate."""

    async def open(self, base_url: str, api_key: str) -> None:
        url = urlsplit(base_url)
        self._head = f"POST {url.path}/chat/completions HTTP/1.1\r\nauthorization: Bearer {api_key}"
        self._reader, self.writer = await asyncio.open_connection(url.hostname, url.port)

    async def ask(self, chat: Chat) -> dict[str, str]:
        body = json.dumps({"model": "any", "messages": chat})
        self.writer.write(f"{self._head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        head = await self._reader.readuntil(b"\r\n\r\n")
        length = int(head.partition(b"content-length: ")[2].split()[0])
        reply: dict[str, str]
        reply = json.loads(await self._reader.readexactly(length))["choices"][0]["message"]
        return reply


async def episode(prompt: str, base_url: str, api_key: str) -> int:
    started = time.time()
    connection = Connection()
    await connection.open(base_url, api_key)
    chat = [{"role": "user", "content": prompt}]
    chat.append(await connection.ask(chat))
    await asyncio.sleep(TOOL_SECONDS)
    result = "".join(random.choices("0123456789", k=RESULT_TOKENS))
    answer = await connection.ask([*chat, {"role": "user", "content": result}])
    connection.writer.close()
    print(started, time.time(), file=spans)
    return answer["content"].count(result[-1])


with open("spans.txt", "a", buffering=1) as spans:
    keepfed.serve_agent(episode)
