"""Writes the prompts and the demonstrations of train.toml beside it."""

import json
import random
from pathlib import Path
from typing import Any

from agents.models.chatcmpl_converter import Converter
from shop import INSTRUCTIONS, stock

SHOWN = ["apples", "books", "coins", "cards", "pens", "cups", "hats", "eggs"]
ASKED = ["lamps", "shoes", "bags", "maps", "toys", "keys", "nails", "ropes"]
QUESTIONS = ["How many {} are there?", "How many {} are left?", "Count the {}."]


def demonstration(item: str, question: str, count: int) -> dict[str, Any]:
    function = {"name": stock.name, "arguments": json.dumps({"item": item})}
    call = {"id": "call", "type": "function", "function": function}
    messages = [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": question.format(item)},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call", "content": str(count)},
        {"role": "assistant", "content": str(count)},
    ]
    # The tool is described just as the SDK will describe it.
    return {"messages": messages, "tools": [Converter.tool_to_openai(stock)]}


def write(name: str, records: list[dict[str, Any]]) -> None:
    Path(__file__).with_name(name).write_text("".join(json.dumps(it) + "\n" for it in records))


if __name__ == "__main__":
    chance = random.Random(1)
    shown = [demonstration(it, ask, chance.randint(10, 99)) for it in SHOWN for ask in QUESTIONS]
    write("demonstrations.jsonl", shown)
    asked = [{"prompt": ask.format(it), "item": it} for it in ASKED for ask in QUESTIONS]
    write("prompts.jsonl", asked)
