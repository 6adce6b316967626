use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use keepfed::files::read_text;
use keepfed::model::pretrained;

use crate::server::{Reply, Request, Server, run_alone};
use crate::{Scratch, assert_fails};

const NAME: &str = "owner/tiny";
const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const ASKED: &str = "MODEL_TO_LOCATE";
const ONLY_TOKENIZER: &str = "ONLY_THE_TOKENIZER";
const WEIGHTS: &str = "model.safetensors";

/// A file's name, its content, and what `git hash-object` or `sha256sum` says of that.
type HubFile = (&'static str, &'static str, &'static str);

const CONFIG: HubFile = ("config.json", "llama", "056bf100b8c479097594926c1ab454fe1ee0f39c");
const TOKENIZER: HubFile = ("tokenizer.json", "{}", "9e26dfeeb6e641a33dae4961196235bdb965b21b");
const DIGITS: &str = "0123456789";
const DIGITS_SHA256: &str = "84d89877f0d4041efb6bf91a16f0248f2fd573e6af05c19f96bedb9f882f7882";
const MODEL: &[HubFile] = &[CONFIG, TOKENIZER, (WEIGHTS, DIGITS, DIGITS_SHA256)];

/// `pretrained::locate` for a caller that supports only `llama`, in a process of its own with
/// these variables. That process runs the calling test again, as far as its first call of this.
fn locate(home: &Scratch, name: &str, variables: &[(&str, &str)]) -> Result<PathBuf, String> {
    if let Ok(name) = env::var(ASKED) {
        let check = |folder: &Path| match &*read_text(folder.join("config.json"))? {
            "llama" => Ok(()),
            other => Err(keepfed::Error::invalid(format!("{other} is not supported"))),
        };
        let result = match env::var_os(ONLY_TOKENIZER) {
            Some(_) => pretrained::locate_tokenizer(&name, |_| {}),
            None => pretrained::locate(&name, check, |_| {}),
        };
        match &result {
            Ok(folder) => println!("\n{}", folder.display()),
            Err(error) => eprintln!("{error}"),
        }
        // Exiting runs no destructors, and this process has made a scratch folder of its own.
        fs::remove_dir_all(home.path()).unwrap();
        process::exit(i32::from(result.is_err()));
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    let own = [(ASKED, name), ("HOME", home.path().to_str().unwrap())];
    let output = run_alone(&mut command, &[variables, &own].concat())?;
    Ok(output.lines().last().unwrap().into())
}

fn locate_at(hub: &Server, home: &Scratch) -> Result<PathBuf, String> {
    locate(home, NAME, &[("HF_ENDPOINT", &hub.url)])
}

fn serve(files: &[HubFile], request: &Request) -> Reply {
    let name = request.path.strip_prefix("/owner/tiny/resolve/").and_then(|r| r.split_once('/'));
    match files.iter().find(|file| name.is_some_and(|(_, name)| name == file.0)) {
        Some((_, content, checksum)) => Reply::file(request, content)
            .with("etag", format!("W/\"{checksum}\""))
            .with("x-repo-commit", COMMIT),
        None => Reply::status(404),
    }
}

fn weights_in(folder: &Path) -> Vec<String> {
    pretrained::weight_files(folder).unwrap().iter().map(|path| read_text(path).unwrap()).collect()
}

#[test]
fn a_model_is_fetched_once_and_from_one_commit() {
    let (hub, home) = (Server::start(|request| serve(MODEL, request)), Scratch::new());
    let folder = locate_at(&hub, &home).unwrap();
    assert_eq!(folder, home.path().join(".cache/keepfed/models/owner--tiny/main"));
    assert_eq!(weights_in(&folder), [DIGITS]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), MODEL.len());
    let requests = hub.requests();
    assert!(requests[1..].iter().all(|request| request.path.contains(COMMIT)));

    assert_eq!(locate_at(&hub, &home).unwrap(), folder);
    assert_eq!(hub.requests().len(), requests.len());
}

#[cfg(feature = "cli")]
#[test]
fn the_planner_fetches_only_a_models_config_and_that_passes_for_no_model() {
    const SMALL: HubFile = (
        "config.json",
        concat!(
            r#"{"model_type":"llama","vocab_size":8,"hidden_size":8,"#,
            r#""intermediate_size":8,"num_hidden_layers":1,"num_attention_heads":1}"#
        ),
        "2c25e01f83cd607400c2ccf8d7c14016c89c07b9",
    );
    let hub = Server::start(|request| serve(&[SMALL, MODEL[1], MODEL[2]], request));
    let home = Scratch::new();
    let variables = [("HF_ENDPOINT", &*hub.url), ("HOME", home.path().to_str().unwrap())];
    let keepfed = |words: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_keepfed"));
        run_alone(command.args(words.split(' ')).args(["--model", NAME]), &variables)
    };
    for _ in 0..2 {
        let plan = keepfed("plan --topology h100 --seq-len 8 --batch 1").unwrap();
        assert!(plan.starts_with("600 parameters"), "{plan}");
    }
    assert!(hub.requests().iter().all(|request| request.path.ends_with("config.json")));
    assert_eq!(hub.downloads("config.json").len(), 1);

    // These weights and this tokenizer are none, but they are asked for.
    keepfed("chat").unwrap_err();
    assert_eq!(hub.downloads(WEIGHTS).len(), 1);
}

#[test]
fn two_processes_at_once_fetch_each_file_once() {
    let (hub, home) = (Server::start(|request| serve(MODEL, request)), Scratch::new());
    let test = thread::current().name().unwrap().to_owned();
    thread::scope(|scope| {
        // A child process comes through here too, and must leave by one thread.
        if env::var_os(ASKED).is_none() {
            let other = thread::Builder::new().name(test);
            other.spawn_scoped(scope, || locate_at(&hub, &home).unwrap()).unwrap();
        }
        assert_eq!(weights_in(&locate_at(&hub, &home).unwrap()), [DIGITS]);
    });
    assert_eq!(hub.downloads(WEIGHTS).len(), 1);
}

#[test]
fn split_weights_are_fetched_by_their_index() {
    const SPLIT: &[HubFile] = &[
        CONFIG,
        (
            "model.safetensors.index.json",
            r#"{"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}}"#,
            "15f1ee9397897a36b5c453a0309000e9c385cae4",
        ),
        ("1.safetensors", DIGITS, DIGITS_SHA256),
        ("2.safetensors", TOKENIZER.1, TOKENIZER.2),
    ];
    let hub = Server::start(|request| serve(SPLIT, request));
    assert_eq!(weights_in(&locate_at(&hub, &Scratch::new()).unwrap()), [DIGITS, "{}"]);
}

#[test]
fn an_unsupported_model_is_refused_before_its_weights() {
    const BERT: &[HubFile] =
        &[("config.json", "bert", "369b86c7f7a13f870e7055568391cb38a0ccf615"), MODEL[2]];
    let hub = Server::start(|request| serve(BERT, request));
    assert_fails(locate_at(&hub, &Scratch::new()), &["owner/tiny: bert is not supported"]);
    assert!(hub.requests().iter().all(|request| request.path.ends_with("config.json")));
}

#[test]
fn a_cut_connection_carries_on_where_it_stopped() {
    let hub = Server::start(|request| Reply { cut_at: Some(4), ..serve(MODEL, request) });
    assert_eq!(weights_in(&locate_at(&hub, &Scratch::new()).unwrap()), [DIGITS]);
    let ranges = hub.downloads(WEIGHTS).into_iter().filter_map(|mut r| r.headers.remove("range"));
    assert_eq!(ranges.collect::<Vec<_>>(), ["bytes=4-", "bytes=8-"]);
}

#[test]
fn whatever_a_killed_download_left_ends_as_the_right_file() {
    for obeys_ranges in [true, false] {
        let hub = Server::start(move |request| {
            let mut request = request.clone();
            request.headers.retain(|_, _| obeys_ranges);
            serve(MODEL, &request)
        });
        for left in ["012", "xyz", DIGITS, "0123456789 and more"] {
            let home = Scratch::new();
            let partial = ".cache/keepfed/models/owner--tiny/.main.partial";
            home.write(&format!("{partial}/{DIGITS_SHA256}.part"), left);
            home.write(&format!("{partial}/tokenizer.json"), "of an older commit");
            home.write(&format!("{partial}/chat_template.jinja"), "of an older commit");
            let folder = locate_at(&hub, &home).unwrap();
            assert_eq!(weights_in(&folder), [DIGITS]);
            assert_eq!(read_text(folder.join("tokenizer.json")).unwrap(), "{}");
            assert_eq!(fs::read_dir(&folder).unwrap().count(), MODEL.len());
        }
    }
}

#[test]
fn a_model_with_a_wrong_or_missing_file_never_counts_as_cached() {
    let home = Scratch::new();
    for (weights, cause) in [
        ((WEIGHTS, "9876543210", DIGITS_SHA256), DIGITS_SHA256),
        ((WEIGHTS, DIGITS, "v1"), "gave no checksum"),
        (("pytorch_model.bin", DIGITS, DIGITS_SHA256), "there is no model.safetensors"),
    ] {
        let hub = Server::start(move |request| serve(&[CONFIG, weights], request));
        assert_fails(locate_at(&hub, &home), &[NAME, cause]);
        assert_fails(locate(&home, NAME, &[("HF_HUB_OFFLINE", "1")]), &["HF_HUB_OFFLINE"]);
    }
}

#[test]
fn the_token_goes_to_the_hub_and_not_to_its_file_store() {
    let store = Server::start(|request| Reply::file(request, DIGITS).with("etag", "other"));
    let elsewhere = format!("{}/{WEIGHTS}", store.url);
    let hub = Server::start(move |request| match request.headers.get("authorization") {
        Some(token) if token != "Bearer hf_right" => Reply::status(403),
        None => Reply::status(401),
        _ if request.path.ends_with(WEIGHTS) => Reply::status(302)
            .with("location", &elsewhere)
            .with("x-linked-etag", format!("\"{DIGITS_SHA256}\"")),
        _ if request.path.contains("/moved/") => {
            Reply::status(307).with("location", request.path.replace("/moved/", "/tiny/"))
        }
        _ => serve(MODEL, request),
    });
    let home = Scratch::new();
    let with =
        |token| locate(&home, "owner/moved", &[("HF_ENDPOINT", &hub.url), ("HF_TOKEN", token)]);

    assert_fails(with(""), &["401", "gated", "set HF_TOKEN"]);
    assert_fails(with("hf_wrong"), &["403", "check that HF_TOKEN may read it"]);
    assert_fails(with("hf_a\r\nb: c"), &["HF_TOKEN: the token holds"]);
    assert_eq!(weights_in(&with("hf_right\n").unwrap()), [DIGITS]);
    assert_eq!(store.requests().len(), 1);
    assert!(!store.requests()[0].headers.contains_key("authorization"));
}

#[test]
fn what_huggingface_hub_has_fetched_is_used_again() {
    let (hub, home) = (Server::start(|request| serve(MODEL, request)), Scratch::new());
    let python = ".cache/huggingface/hub/models--owner--tiny";
    let snapshot = format!("{python}/snapshots/{COMMIT}");
    home.write(&format!("{python}/refs/main"), COMMIT);
    for (name, content, _) in MODEL.iter().chain([&("tokenizer_config.json", "{}", "")]) {
        home.write(&format!("{snapshot}/{name}"), content);
    }
    for name in ["special_tokens_map.json", "added_tokens.json", "generation_config.json"] {
        home.write(&format!("{python}/.no_exist/{COMMIT}/{name}"), "");
    }
    // It may be a chat model whose template was never asked for.
    let offline = locate(&home, NAME, &[("HF_HUB_OFFLINE", "1")]);
    assert_fails(offline, &["lacks chat_template.jinja", &snapshot]);
    home.write(&format!("{python}/.no_exist/{COMMIT}/chat_template.jinja"), "");
    assert_eq!(locate_at(&hub, &home).unwrap(), home.path().join(&snapshot));
    assert!(hub.requests().is_empty());

    fs::remove_file(home.path().join(snapshot).join("tokenizer.json")).unwrap();
    home.write(&format!("{python}/blobs/{DIGITS_SHA256}"), DIGITS);
    assert_eq!(weights_in(&locate_at(&hub, &home).unwrap()), [DIGITS]);
    assert_eq!((hub.downloads("tokenizer.json").len(), hub.downloads(WEIGHTS).len()), (1, 0));
}

#[test]
fn a_tokenizer_comes_without_weights_and_does_not_pass_for_the_model() {
    const FILES: &[HubFile] = &[
        CONFIG,
        TOKENIZER,
        ("added_tokens.json", TOKENIZER.1, TOKENIZER.2),
        ("additional_chat_templates/tool_use.jinja", DIGITS, DIGITS_SHA256),
        MODEL[2],
    ];
    let (hub, home) = (Server::start(|request| serve(FILES, request)), Scratch::new());
    let tokenizer = || locate(&home, NAME, &[("HF_ENDPOINT", &hub.url), (ONLY_TOKENIZER, "1")]);
    let folder = tokenizer().unwrap();
    assert!(FILES[..4].iter().all(|it| read_text(folder.join(it.0)).unwrap() == it.1));
    assert_eq!(tokenizer().unwrap(), folder);
    assert_eq!((hub.downloads("/tokenizer.json").len(), hub.downloads(WEIGHTS).len()), (1, 0));

    let model = locate_at(&hub, &home).unwrap();
    assert_eq!(weights_in(&model), [DIGITS]);
    assert_eq!(tokenizer().unwrap(), model);
}

#[test]
fn a_busy_hub_is_given_the_pause_that_it_asks_for() {
    // The usual pause before a second try is a quarter of this.
    for (header, value) in [("retry-after", "1"), ("ratelimit", "\"resolvers\";r=0;t=1")] {
        let mut first = None;
        let hub = Server::start(move |request| {
            match first.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(1) {
                true => Reply::status(429).with(header, value),
                false => serve(MODEL, request),
            }
        });
        assert_eq!(weights_in(&locate_at(&hub, &Scratch::new()).unwrap()), [DIGITS]);
        assert_eq!(hub.requests().iter().filter(|it| it.path.contains("/main/")).count(), 2);
    }
    for pause in ["86400", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        let hub = Server::start(move |_| Reply::status(429).with("retry-after", pause));
        assert_fails(locate_at(&hub, &Scratch::new()), &["429", "asks for a pause of"]);
        assert_eq!(hub.requests().len(), 1);
    }
}

#[test]
fn a_pull_request_is_fetched_with_the_token_in_the_named_file() {
    let (hub, home) = (Server::start(|request| serve(MODEL, request)), Scratch::new());
    let token = home.write("secret", "hf_right\n");
    let variables = [("HF_ENDPOINT", &*hub.url), ("HF_TOKEN_PATH", token.to_str().unwrap())];
    let folder = locate(&home, "owner/tiny@refs/pr/1", &variables).unwrap();
    assert_eq!(weights_in(&folder), [DIGITS]);
    let first = hub.requests().remove(0);
    assert_eq!(first.path, "/owner/tiny/resolve/refs%2Fpr%2F1/config.json");
    assert_eq!(first.headers["authorization"], "Bearer hf_right");
    assert_ne!(locate_at(&hub, &home).unwrap(), folder);
}

#[test]
fn a_runs_folder_is_its_newest_checkpoint() {
    let home = Scratch::new();
    home.write("run/checkpoints/.unfinished/config.json", "llama");
    assert_fails(locate(&home, "~/run", &[]), &["no checkpoint yet"]);
    for name in ["step-9", "step-10", "step-10-2", "step-11.damaged-1"] {
        home.write(&format!("run/checkpoints/{name}/config.json"), "llama");
    }
    assert_eq!(locate(&home, "~/run", &[]).unwrap(), home.path().join("run/checkpoints/step-10-2"));
}

#[test]
fn a_wrong_name_is_explained_and_only_a_sound_one_is_sent() {
    let (hub, home) = (Server::start(|_| Reply::status(404)), Scratch::new());
    let locate = |name| locate(&home, name, &[("HF_ENDPOINT", &hub.url)]);
    for name in ["", "./gone", "/gone", "a/b/c", "a/..", "a/b?c", "a b", "a/b@../c"] {
        assert_fails(locate(name), &["neither a folder nor a model's name"]);
    }
    assert!(hub.requests().is_empty());
    assert_fails(locate("owner/tinny@v2"), &["owner/tinny@v2", "check the spelling"]);
    assert_eq!(hub.requests()[0].path, "/owner/tinny/resolve/v2/config.json");
    assert!(!home.path().join(".cache").exists());
}

#[test]
fn a_folder_is_taken_as_it_is() {
    let home = Scratch::new();
    let config = home.write("mine/config.json", "llama");
    let folder = home.path().join("mine");
    assert_eq!(locate(&home, "~/mine", &[]).unwrap(), folder);
    assert_fails(locate(&home, config.to_str().unwrap(), &[]), &["give the folder"]);
    assert_fails(locate(&home, "~", &[]), &["no config.json"]);
    home.write("mine/config.json", "bert");
    assert_fails(locate(&home, "~/mine", &[]), &["bert is not supported"]);

    for (file, cause) in [("../x.safetensors", "same folder"), ("2.safetensors", "no such file")] {
        let index = format!(r#"{{"weight_map": {{"a": "{file}"}}}}"#);
        home.write("mine/model.safetensors.index.json", index);
        assert_fails(pretrained::weight_files(&folder), &[file, cause]);
    }
}
