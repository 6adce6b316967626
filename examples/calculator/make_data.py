"""Writes the prompts and the demonstrations of train.toml beside it.

The demonstrations show only how to call the tool: each story comes with all four operations. Which
one a story needs is left to reinforcement learning.
"""

import json
import random
from pathlib import Path
from typing import Any

from agent import SYSTEM, TOOLS, calc

STORIES = {
    "+": [
        "I have {a} {things} and find {b} more. How many do I have?",
        "One box holds {a} {things} and another {b}. How many in all?",
    ],
    "-": [
        "I have {a} {things} and give away {b}. How many are left?",
        "Of {a} {things}, {b} are red. How many are not red?",
    ],
    "*": [
        "There are {a} boxes with {b} {things} each. How many {things}?",
        "A shop sells {a} {things} a day for {b} days. How many is that?",
    ],
    "/": [
        "{a} {things} are shared by {b} people. How many does each get?",
        "I pack {a} {things} into bags of {b}. How many bags do I fill?",
    ],
}
THINGS = ["apples", "books", "coins", "cards", "pens", "cups", "hats", "eggs"]


def draw(chance: random.Random, sign: str) -> tuple[int, str, int, int]:
    a = chance.randint(21, 99)
    b = chance.randint(11, 99)
    large = chance.randint(100, 899)
    return {
        "+": (large, sign, b, large + b),
        "-": (large, sign, b, large - b),
        "*": (a, sign, b, a * b),
        "/": (a * b, sign, b, a),
    }[sign]


def story(chance: random.Random, a: int, sign: str, b: int, result: int) -> dict[str, Any]:
    prompt = chance.choice(STORIES[sign]).format(a=a, b=b, things=chance.choice(THINGS))
    return {"prompt": prompt, "answer": result}


def demonstration(prompt: str, a: int, sign: str, b: int) -> dict[str, Any]:
    arguments = json.dumps({"expression": f"{a} {sign} {b}"})
    call = {"type": "function", "function": {"name": "calc", "arguments": arguments}}
    messages = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": prompt},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": calc(arguments)},
        {"role": "assistant", "content": calc(arguments)},
    ]
    return {"messages": messages, "tools": TOOLS}


if __name__ == "__main__":
    chance = random.Random(1)
    # No calculation is in two files.
    sums = list(dict.fromkeys(draw(chance, sign) for sign in "+-*/" * 300))
    for name, records in {
        "demonstrations": [
            demonstration(story(chance, a, needed, b, result)["prompt"], a, sign, b)
            for a, needed, b, result in sums[:24]
            for sign in "+-*/"
        ],
        "held_out": [story(chance, *it) for it in sums[24:88]],
        "train": [story(chance, *it) for it in sums[88:]],
    }.items():
        lines = "".join(json.dumps(record) + "\n" for record in records)
        Path(__file__).with_name(f"{name}.jsonl").write_text(lines)
