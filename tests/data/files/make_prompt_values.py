"""Writes what transformers shows a model of more records, each a change to a line of prompts.jsonl.

Run it in this folder: python make_prompt_values.py
"""

import json
import tempfile
from pathlib import Path

from transformers import AutoTokenizer

USER = {"role": "user", "content": "Is <a> a <b>?"}
PARTS = {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}
CALL = {"name": "f", "arguments": {"z": [1.0, 1e-7, 1e16, None, True], "a": {}, "é": "it's\n"}}
CALLER = {"content": None, "role": "assistant", "tool_calls": [{"function": CALL}], "weight": 0}
CHAT = {"messages": [USER, CALLER, {"role": "tool", "content": "7", "name": "f"}]}
TOOLS = {"messages": [USER], "tools": [{"name": "f", "description": "", "args": CALL["arguments"]}]}
TEXT = "{% for m in messages %}{{ m.content }}{% endfor %}"
NAMED = [{"name": it, "template": it + TEXT} for it in ("default", "tool_use", "rag")]

# A template for each habit of Python's that published ones rely on.
TEMPLATES = {
    "whole messages": ("{{ messages | tojson }}", CHAT),
    "printed values": ("{{ messages[1].content }}{{ messages[2] }}", CHAT),
    "cutting text": (
        (
            "{% set t = 'a-b-c' %}{{ t.rsplit('-', 1) }}{{ t.partition('-')[2] }}"
            "{{ t.rpartition('-')[0] }}{{ t.rpartition('+')[2] }}{{ t.removeprefix('a-') }}"
            "{{ t.removesuffix('-c') }}"
        ),
        CHAT,
    ),
    "values as text": (
        "{% for v in tools[0].args.z %}{{ v }} {{ v | string }};{% endfor %}",
        TOOLS,
    ),
    "json layouts": (
        (
            "{{ tools | tojson(indent=2) }}{{ tools | tojson(sort_keys=true, ensure_ascii=true) }}"
            "{{ tools | tojson(separators=(',', ':')) }}{{ [] | tojson(indent=0) }}"
        ),
        TOOLS,
    ),
    "kinds of value": (
        (
            "{% for v in [none, nothing, 'a', 1, 1.5, true, [], {}] %}{{ v is iterable }}"
            "{{ v is sequence }}{{ v is mapping }}{{ v is number }}{{ v is string }};{% endfor %}"
        ),
        CHAT,
    ),
    "keys of a message": (
        (
            "{% for m in messages %}{{ 'tool_calls' in m }}{{ m.get('name', '-') }}"
            "{{ m.content is none }}{{ m.keys() | list | join }}{% endfor %}"
        ),
        CHAT,
    ),
    "parts": (
        (
            "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}"
            "{% for p in m.content %}[{{ p.text }}]{% endfor %}{% endif %}{% endfor %}"
        ),
        {"messages": [USER, PARTS]},
    ),
}


def flags(text: str, **changes: bool) -> dict:
    off = dict.fromkeys(("lstrip", "rstrip", "single_word", "normalized"), False)
    return {"content": text} | off | changes


def cases() -> list[dict]:
    def case(name: str, config: dict, record: dict | None = None, **files: object) -> dict:
        return {
            "name": name,
            "base": "plain",
            "config": {"chat_template": TEXT} | config,
            "files": {key + ".json": value for key, value in files.items()},
            "record": record or {"messages": [USER]},
        }

    def llama(name: str, config: dict) -> dict:
        template = {"chat_template": "{{ bos_token }}a b</s>a</s> b{{ unk_token }}"}
        return case(name, template | config) | {"base": "legacy false"}

    chosen = {"messages": [USER], "chat_template_kwargs": {"chat_template": "rag"}}
    in_files = {"chat_template.jinja": "A", "additional_chat_templates/tool_use.jinja": "B"}
    stripping = {"100": flags("<a>", lstrip=True, rstrip=True), "101": flags("s", single_word=True)}
    return [case(name, {"chat_template": it[0]}, it[1]) for name, it in TEMPLATES.items()] + [
        case("default among named", {"chat_template": NAMED}),
        case("tool_use", {"chat_template": NAMED}, TOOLS),
        case("a chosen template", {"chat_template": NAMED}, chosen),
        case("default in a file", {}) | {"files": in_files},
        case("tool_use in a file", {}, TOOLS) | {"files": in_files},
        case("tokens that strip", {"added_tokens_decoder": stripping}),
        case("ids with a gap", {"added_tokens_decoder": {"120": flags("<a>"), "99": flags("<b>")}}),
        case("new special tokens", {"pad_token": "<a>", "unk_token": "<b>"}),
        case("additional tokens", {"additional_special_tokens": ["<b>", "<a>"]}),
        case(
            "named extra tokens",
            {"extra_special_tokens": {"x_token": "<b>"}, "chat_template": TEXT + "{{ x_token }}"},
        ),
        case("split tokens", {"split_special_tokens": True, "chat_template": "a</s>"}),
        case("both old files", {"pad_token": "<a>"}, added_tokens={"<a>": 101, "<b>": 100}),
        case(
            "the map overrules",
            {"chat_template": TEXT + "{{ eos_token }}"},
            special_tokens_map={
                "eos_token": flags("<b>", lstrip=True),
                "additional_special_tokens": ["<a>"],
            },
        ),
        case(
            "a list of tokens overrules the old files",
            {"added_tokens_decoder": {}},
            added_tokens={"<a>": 100},
            special_tokens_map={"pad_token": "<b>"},
        ),
        llama("legacy true", {"legacy": True}),
        llama("no prefix", {"add_prefix_space": False, "tokenizer_class": "LlamaTokenizerFast"}),
        llama("the file as it is", {"tokenizer_class": "PreTrainedTokenizerFast"}),
        llama("mistral", {"legacy": True}) | {"files": {"config.json": {"model_type": "mistral"}}},
    ]


def tokens(case: dict, base: dict) -> list[int]:
    config = {"tokenizer_config.json": base["tokenizer_config.json"] | case["config"]}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (base | config | case["files"]).items():
            path = Path(folder, name)
            path.parent.mkdir(exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        record = case["record"]
        return AutoTokenizer.from_pretrained(folder).apply_chat_template(
            record["messages"],
            tools=record.get("tools"),
            add_generation_prompt=True,
            return_dict=False,
            **record.get("chat_template_kwargs", {}),
        )


def main() -> None:
    lines = map(json.loads, Path("prompts.jsonl").read_text(encoding="utf-8").splitlines())
    bases = {line["name"]: line["files"] for line in lines}
    values = [case | {"tokens": tokens(case, bases[case["base"]])} for case in cases()]
    text = "".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values)
    Path("more_prompts.jsonl").write_text(text)


if __name__ == "__main__":
    main()
