"""Plays the OpenEnv server at the given URL, whose actions and observations have a `text`."""

import os
import sys
from typing import Any

# OpenEnv imports Gradio and the model hub's client, and both read this as they load.
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import keepfed
from openai import AsyncOpenAI
from openenv.core import GenericEnvClient

# A client is slow to make. Its copies, one for each key, share its connections.
CLIENT = AsyncOpenAI()


async def play(seed: int, api_key: str) -> dict[str, float]:
    chat = CLIENT.with_options(api_key=api_key).chat.completions
    messages: list[Any] = []
    total = 0.0
    # The game lasts as long as this WebSocket. The server's HTTP routes keep no state.
    async with GenericEnvClient(base_url=sys.argv[1]) as game:
        result = await game.reset(seed=seed)
        while not result.done:
            messages.append({"role": "user", "content": result.observation["text"]})
            reply = await chat.create(model="policy", messages=messages)
            text = reply.choices[0].message.content or ""
            messages.append({"role": "assistant", "content": text})
            result = await game.step({"text": text})
            total += result.reward or 0.0
    return {"game": total}


if __name__ == "__main__":
    keepfed.serve_agent(play)
