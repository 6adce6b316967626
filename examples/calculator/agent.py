"""An agent with a calculator. It knows nothing of keepfed, and runs against any OpenAI endpoint."""

import json
import operator
import re
import sys
from fractions import Fraction
from typing import Any

from openai import OpenAI

SYSTEM = "Use the calculator."
PARAMETERS = {"type": "object", "properties": {"expression": {"type": "string"}}}
TOOLS: list[Any] = [{"type": "function", "function": {"name": "calc", "parameters": PARAMETERS}}]
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
# The model's text is only ever matched, never evaluated.
EXPRESSION = re.compile(r" *(\d{1,12}) *([-+*/]) *(\d{1,12}) *")
MAX_TURNS = 2


def calc(arguments: str) -> str:
    match = EXPRESSION.fullmatch(str(json.loads(arguments).get("expression")))
    if not match:
        return "error: write two numbers with one of + - * / between them"
    left, sign, right = match.groups()
    try:
        result = OPERATORS[sign](Fraction(left), Fraction(right))
    except ZeroDivisionError:
        return "error: division by zero"
    return str(result) if result.denominator == 1 else f"{float(result):.2f}"


def solve(client: OpenAI, question: str) -> str:
    messages: list[Any] = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": question},
    ]
    for _ in range(MAX_TURNS):
        completion = client.chat.completions.create(model="any", messages=messages, tools=TOOLS)
        reply: Any = completion.choices[0].message
        if not reply.tool_calls:
            break
        messages.append(reply)
        for call in reply.tool_calls:
            result = calc(call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return (reply.content or "").strip()


if __name__ == "__main__":
    print(solve(OpenAI(), sys.argv[1]))
