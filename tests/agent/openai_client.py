"""OpenAI's own client, against the SmolLM2 that is served at the URL in the first argument."""

import asyncio
import json
import sys

import openai

URL = sys.argv[1]
client = openai.OpenAI(base_url=URL, api_key="none")
(model,) = client.models.list()
assert client.models.retrieve(model.id).id == model.id
GREEDY = {"model": model.id, "temperature": 0, "max_completion_tokens": 40}

question = [{"role": "user", "content": [{"type": "text", "text": "What is the capital of Peru?"}]}]
whole = client.chat.completions.create(messages=question, **GREEDY)
reply = whole.choices[0].message.content
assert "Lima" in reply and whole.choices[0].finish_reason == "stop", whole
with_usage = {"stream_options": {"include_usage": True}, **GREEDY}
chunks = list(client.chat.completions.create(messages=question, stream=True, **with_usage))
assert "".join(it.choices[0].delta.content or "" for it in chunks[:-1]) == reply
assert len(chunks) > 5 and chunks[-1].usage.total_tokens == whole.usage.total_tokens


# So small a model needs to be shown a call.
def turn(city):
    function = {"name": "weather", "arguments": json.dumps({"city": city})}
    return [
        {"role": "user", "content": f"What is the weather in {city}?"},
        {
            "role": "assistant",
            "tool_calls": [{"id": "a", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "a", "content": "rain"},
        {"role": "assistant", "content": f"There is rain in {city}."},
    ]


schema = {"type": "object", "properties": {"city": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
chat = [*turn("Oslo"), *turn("Rome"), turn("Lima")[0]]
called = client.chat.completions.create(messages=chat, tools=tools, **GREEDY).choices[0]
assert called.finish_reason == "tool_calls" and called.message.content is None, called
(call,) = called.message.tool_calls
assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Lima"})

named = {"type": "function", "function": {"name": "weather"}}
with client.chat.completions.stream(messages=chat, tools=tools, tool_choice=named, **GREEDY) as it:
    (streamed,) = it.get_final_completion().choices[0].message.tool_calls
assert streamed.function.arguments == call.function.arguments and streamed.id != call.id

chat += [called.message, {"role": "tool", "tool_call_id": call.id, "content": "snow"}]
answer = client.chat.completions.create(messages=chat, tools=tools, **GREEDY)
assert "snow" in answer.choices[0].message.content, answer
assert answer.usage.prompt_tokens_details.cached_tokens > answer.usage.prompt_tokens / 2

try:
    client.chat.completions.create(messages=question * 100, **GREEDY)
    raise AssertionError("too long a chat was taken")
except openai.BadRequestError as error:
    assert (error.code, error.param) == ("context_length_exceeded", "messages")


def time_out_once(request):
    tries.append(request.headers["x-stainless-retry-count"])
    if len(tries) == 1:
        request.extensions["timeout"]["read"] = 0.01


tries = []
impatient = openai.DefaultHttpxClient(event_hooks={"request": [time_out_once]})
retried = client.with_options(http_client=impatient).chat.completions.create(
    messages=question, **GREEDY
)
assert tries == ["0", "1"] and retried.choices[0].message.content == reply


async def at_once():
    """More calls than the server has slots."""
    create = openai.AsyncOpenAI(base_url=URL, api_key="none").chat.completions.create
    return await asyncio.gather(*(create(messages=question, **GREEDY) for _ in range(4)))


assert [it.choices[0].message.content for it in asyncio.run(at_once())] == [reply] * 4
