"""Scores the agent's answer to each prompt. This is all that training adds to it."""

import keepfed
from openai import OpenAI

from agent import solve

client = OpenAI()


def episode(prompt: str, answer: int, api_key: str) -> bool:
    return solve(client.with_options(api_key=api_key), prompt) == str(answer)


keepfed.serve_agent(episode)
