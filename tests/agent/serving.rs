//! `keepfed serve`, through raw HTTP and through OpenAI's own client.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{self, Running, assert_fails, json_lines, keepfed, python_with};
use crate::{Project, torch_python};

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const CHAT: &str = "POST /v1/chat/completions HTTP/1.1";

pub(crate) struct Served {
    pub(crate) url: String,
    _process: Running,
}

impl Served {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut process = Running(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut url = String::new();
        BufReader::new(process.0.stdout.take().unwrap()).read_line(&mut url).unwrap();
        assert!(url.starts_with("http://127.0.0.1:") && url.ends_with("/v1\n"), "{url}");
        Self { url: url.trim().to_owned(), _process: process }
    }

    /// The status and the body of the response to `request`.
    fn exchange(&self, request: &[u8]) -> (u16, String) {
        let mut stream = TcpStream::connect(self.url.split('/').nth(2).unwrap()).unwrap();
        stream.write_all(request).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let response = response.trim_start_matches("HTTP/1.1 100 Continue\r\n\r\n");
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    fn send(&self, head: &str, body: &[u8]) -> (u16, Value) {
        let head = format!("{head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
        let (status, body) = self.exchange(&[head.as_bytes(), body].concat());
        (status, serde_json::from_str(&body).unwrap())
    }

    /// The response to one greedy message with these further `fields`.
    fn chat(&self, fields: Value) -> (u16, Value) {
        self.send(CHAT, request(fields).as_bytes())
    }
}

fn request(fields: Value) -> String {
    let mut body = json!({"model": "any", "messages": [{"role": "user", "content": "1+2"}], "temperature": 0, "max_tokens": 8});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body.to_string()
}

fn serve_tiny(project: &Project) -> Command {
    let mut command = keepfed();
    command.current_dir(&project.0).env("XLA_FLAGS", support::QUICK_COMPILE);
    command.args(["serve", "--model", "model", "--port", "0"]);
    command
}

fn content((status, body): &(u16, Value)) -> &str {
    assert_eq!(*status, 200, "{body}");
    body["choices"][0]["message"]["content"].as_str().unwrap()
}

#[test]
fn a_reply_is_the_models_whole_or_in_a_stream_and_a_bad_request_is_told_why() {
    let project = Project::new();
    let served = Served::start(&mut serve_tiny(&project));
    project.write("one.jsonl", r#"{"prompt": "1+2", "answer": 3}"#);
    let evaluated =
        project.keepfed("eval one.jsonl --model model --per-prompt --max-new-tokens 8").unwrap();
    let whole = served.chat(json!({}));
    let reply = content(&whole);
    assert_eq!(reply, evaluated[0]["attempts"][0]["reply"]);
    assert_eq!(whole.1["choices"][0]["finish_reason"], "length");
    let usage = |cached| json!({"prompt_tokens": 11, "completion_tokens": 8, "total_tokens": 19, "prompt_tokens_details": {"cached_tokens": cached}});
    assert_eq!(whole.1["usage"], usage(0));

    // In HTTP/1.0 a stream has no chunks.
    let body = request(json!({"stream": true, "stream_options": {"include_usage": true}}));
    let head =
        format!("POST /v1/chat/completions HTTP/1.0\r\ncontent-length: {}\r\n\r\n", body.len());
    let (_, stream) = served.exchange((head + &body).as_bytes());
    let events = stream.strip_suffix("\n\ndata: [DONE]\n\n").unwrap().replace("data: ", "");
    let chunks = support::parse_lines(&events.replace("\n\n", "\n"));
    let pieces = chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str());
    assert_eq!(
        (&*String::from_iter(pieces), &chunks.last().unwrap()["usage"]),
        (reply, &usage(10))
    );

    let body = request(json!({}));
    let (first, rest) = body.split_at(16);
    let chunked = format!(
        "{CHAT}\r\nconnection: close\r\nexpect: 100-continue\r\ntransfer-encoding: chunked\r\n\r\n\
         10\r\n{first}\r\n{:x}\r\n{rest}\r\n0\r\n\r\n",
        rest.len()
    );
    let (status, body) = served.exchange(chunked.as_bytes());
    assert_eq!(content(&(status, serde_json::from_str(&body).unwrap())), reply);

    let stop = &reply[reply.len() - 2..];
    let stopped = served.chat(json!({"stop": stop}));
    assert_eq!(
        (content(&stopped), &stopped.1["choices"][0]["finish_reason"]),
        (&reply[..reply.find(stop).unwrap()], &json!("stop"))
    );
    assert_eq!(content(&served.chat(json!({"temperature": 2, "top_k": 1}))), reply);
    let drawn =
        |seed| served.chat(json!({"temperature": 1, "seed": seed, "n": 12})).1["choices"].clone();
    assert!(drawn(1) == drawn(1) && drawn(1) != drawn(2));
    assert!((1..12).any(|at| drawn(1)[at]["message"] != drawn(1)[0]["message"]));
    let says = |text: &str| json!({"messages": [{"role": "user", "content": text}]});
    let tokens = |text| served.chat(says(text)).1["usage"]["prompt_tokens"].as_u64().unwrap();
    assert!(tokens("<|im_end|>") > tokens("1"), "a special token's spelling is text");
    assert_eq!(served.send("GET /v1/models HTTP/1.1", b"").1["data"][0]["id"], "model");

    let refusal = |(status, body): (u16, Value)| {
        assert!(
            body["error"]["message"].is_string()
                && body["error"]["type"] == "invalid_request_error"
        );
        (status, body["error"]["code"].as_str().unwrap().to_owned(), body["error"]["param"].clone())
    };
    for (fields, code, parameter) in [
        (json!({"messages": []}), "invalid_value", "messages"),
        (json!({"messages": [{"role": "robot", "content": "1"}]}), "invalid_value", "messages[0]"),
        (
            json!({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}),
            "invalid_value",
            "messages[0]",
        ),
        (
            json!({"messages": [{"role": "assistant", "tool_calls": [7]}]}),
            "invalid_value",
            "messages[0]",
        ),
        (json!({"max_tokens": 0}), "invalid_value", "max_tokens"),
        (json!({"temperature": "warm"}), "invalid_value", "temperature"),
        (json!({"n": 1000}), "invalid_value", "n"),
        (json!({"tools": [{"type": "web_search"}]}), "invalid_value", "tools[0]"),
        (json!({"tool_choice": "required"}), "invalid_value", "tool_choice"),
        (json!({"frequency_penalty": 1}), "unsupported_parameter", "frequency_penalty"),
        (
            json!({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}),
            "unsupported_parameter",
            "chat_template_kwargs.chat_template",
        ),
        (
            json!({"tools": [{"function": {"name": "1".repeat(15 << 20)}}], "n": 128}),
            "context_length_exceeded",
            "messages",
        ),
        (says(&"1".repeat(56)), "context_length_exceeded", "messages"),
        (
            json!({"messages": [{"role": "user", "content": "1".repeat(1 << 20)}], "stream": true}),
            "context_length_exceeded",
            "messages",
        ),
    ] {
        assert_eq!(refusal(served.chat(fields)), (400, code.into(), json!(parameter)));
    }
    assert_eq!(served.chat(says(&"1".repeat(55))).1["usage"]["total_tokens"], 64);
    let good = request(json!({}));
    for (head, body, status) in [
        (CHAT, &b"{\"messages\": "[..], 400),
        (CHAT, b"[]", 400),
        (CHAT, b"\xff", 400),
        (CHAT, &b"[".repeat(100_000), 400),
        (CHAT, &vec![b' '; 17 << 20], 413),
        (&format!("{CHAT}\r\ncookie: {}", "a".repeat(100_000)), b"", 431),
        ("not http at all", b"", 400),
        ("GET /v1/chat/completions HTTP/1.1", b"", 405),
        ("POST /v1/responses HTTP/1.1", b"{}", 404),
        (&format!("{CHAT}\r\nhost: example.test"), good.as_bytes(), 403),
        (
            &format!("{CHAT}\r\nhost: localhost\r\norigin: http://example.test"),
            good.as_bytes(),
            403,
        ),
    ] {
        assert_eq!(refusal(served.send(head, body)).0, status, "{head:.60}");
    }
    assert_eq!(content(&served.chat(json!({}))), reply);
}

#[test]
fn beyond_loopback_there_must_be_a_key_and_then_each_request_needs_it() {
    let project = Project::new();
    assert_fails(
        json_lines(serve_tiny(&project).args(["--host", "0.0.0.0"])),
        &["KEEPFED_API_KEY"],
    );
    let served = Served::start(serve_tiny(&project).env("KEEPFED_API_KEY", "right"));
    let status = |key: &str| {
        let head = format!("{CHAT}\r\nhost: example.test{key}");
        served.send(&head, request(json!({})).as_bytes()).0
    };
    let keys = [
        "",
        "\r\nauthorization: Bearer righ",
        "\r\nauthorization: right",
        "\r\nauthorization: Bearer right",
    ];
    assert_eq!(keys.map(status), [401, 401, 401, 200]);
    assert_eq!(served.send("GET /v1/models HTTP/1.1", b"").1["error"]["code"], "invalid_api_key");
}

fn serve_smollm2() -> Served {
    let sizes = ["--set=sampling.max_tokens=512", "--set=actors.sampler.slots=2"];
    Served::start(keepfed().args(["serve", "--model", SMOLLM2, "--port", "0"]).args(sizes))
}

#[test]
#[ignore = "downloads a model"]
fn outside_openais_client_works_with_tools_streams_and_retries() {
    let mut python = Command::new(python_with("openai"));
    let served = serve_smollm2();
    support::said_by(python.args(["tests/agent/openai_client.py", &served.url]));
}

#[test]
#[ignore = "needs PyTorch"]
fn long_greedy_replies_of_smollm2_are_those_of_transformers() {
    let script = "
import json, sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
chats = [[], [{'role': 'system', 'content': 'Réponds en français. 🙂'}]]
for question in ['What is the capital of Peru?', 'Write a Python function that adds two numbers.', 'Thanks!']:
    for chat in chats:
        chat.append({'role': 'user', 'content': question})
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors='pt')
        start = prompt['input_ids'].shape[1]
        drawn = model.generate(**prompt, max_new_tokens=48, do_sample=False)[0, start:]
        reply = tokenizer.decode(drawn, skip_special_tokens=True)
        print(json.dumps({'messages': chat, 'reply': reply, 'tokens': [start, len(drawn)]}))
        chat.append({'role': 'assistant', 'content': reply})";
    let expected = json_lines(torch_python().args(["-c", script, SMOLLM2])).unwrap();
    let served = serve_smollm2();
    assert_eq!(expected.len(), 6);
    for line in expected {
        let found = served.chat(json!({"messages": line["messages"], "max_tokens": 48}));
        let usage = &found.1["usage"];
        assert_eq!(content(&found), line["reply"]);
        assert_eq!(json!([usage["prompt_tokens"], usage["completion_tokens"]]), line["tokens"]);
    }
}
