"""An agent of the OpenAI Agents SDK. It looks up how many of an item are in stock, and says so."""

import functools
import random
from dataclasses import dataclass

import keepfed
from agents import (
    Agent,
    MaxTurnsExceeded,
    ModelBehaviorError,
    OpenAIChatCompletionsModel,
    RunConfig,
    RunContextWrapper,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

# The SDK would send every run to OpenAI's servers.
set_tracing_disabled(True)

INSTRUCTIONS = "Look up the stock."


@dataclass
class Shelf:
    item: str
    count: int
    was_asked_for: bool = False


# The SDK's own text for bad arguments would not fit into so short an episode.
@function_tool(failure_error_function=lambda *_: "error")
async def stock(context: RunContextWrapper[Shelf], item: str) -> str:
    """Counts an item."""
    shelf = context.context
    if item != shelf.item:
        return "unknown"
    shelf.was_asked_for = True
    return str(shelf.count)


CLERK = Agent[Shelf](name="Clerk", instructions=INSTRUCTIONS, tools=[stock])


async def play(client: AsyncOpenAI, prompt: str, item: str, api_key: str) -> dict[str, bool]:
    # The SDK's default is the Responses API, which keepfed does not serve.
    model = OpenAIChatCompletionsModel("policy", client.with_options(api_key=api_key))
    config = RunConfig(model=model)
    # The count is new each time, so that only the tool can tell it.
    shelf = Shelf(item, count=random.randint(10, 99))
    try:
        result = await Runner.run(CLERK, prompt, context=shelf, max_turns=2, run_config=config)
        answer = result.final_output.strip(" .\n")
    except (MaxTurnsExceeded, ModelBehaviorError):
        # These are the model's mistakes. It would learn nothing from an episode that is lost.
        answer = None
    return {"asked": shelf.was_asked_for, "correct": answer == str(shelf.count)}


if __name__ == "__main__":
    # A client is slow to make. Its copies, one for each key, share its connections.
    keepfed.serve_agent(functools.partial(play, AsyncOpenAI()))
