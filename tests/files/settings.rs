use std::collections::BTreeMap;
use std::path::PathBuf;

use keepfed::files::read_settings;
use serde::{Deserialize, Serialize};

use crate::{Scratch, assert_fails};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    name: String,
    held_out: Option<PathBuf>,
    steps: u32,
    seed: u64,
    optimizer: Optimizer,
    batch: Batch,
    variables: BTreeMap<String, serde_json::Value>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Optimizer {
    learning_rate: f64,
    clip: Option<f32>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Batch {
    buckets: Vec<usize>,
    tags: Vec<String>,
    packed: bool,
    stale: Stale,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stale {
    #[default]
    Drop,
    Wait,
}

fn read(file: &str, overrides: &[&str]) -> keepfed::Result<Settings> {
    let overrides: Vec<_> = overrides.iter().map(ToString::to_string).collect();
    read_settings(Some(&Scratch::new().write("run.toml", file)), &overrides)
}

#[test]
fn overrides_lie_over_the_file_and_the_file_over_the_defaults() {
    let file = "\u{feff}name = 1.10\r\nsteps = 1e3\r\nheld_out = 'test.jsonl'\r\n\
                [optimizer]\r\nlearning_rate = 1\r\nclip = 2.0\r\n";
    let overrides = ["optimizer.clip=9", "optimizer.clip = .5", "batch.stale=wait", "held_out="];
    let expected = Settings {
        name: "1.10".to_owned(),
        steps: 1000,
        optimizer: Optimizer { learning_rate: 1.0, clip: Some(0.5) },
        batch: Batch { stale: Stale::Wait, ..Batch::default() },
        ..Settings::default()
    };
    assert_eq!(read(file, &overrides).unwrap(), expected);
    assert_eq!(read_settings::<Settings>(None, &[]).unwrap(), Settings::default());
}

#[test]
fn an_override_is_read_as_its_setting_needs() {
    let set = |text: &str| read("", &[text]).unwrap();
    for text in ["007", "1e3", "true", "a=b c", "2025-01-01", "[x]", "[1]", "1 # 2", "it's", ""] {
        assert_eq!(set(&format!("name={text}")).name, text);
    }
    assert_eq!(set(r#"name="a\nb""#).name, "a\nb");
    assert_eq!(set("held_out=2024").held_out, Some("2024".into()));
    assert_eq!(set("seed=18446744073709551615").seed, u64::MAX);
    assert_eq!(set("steps=1_000").steps, 1000);
    assert!(set("batch.packed=True").batch.packed);
    assert_eq!(set("batch.buckets=[128, 512]").batch.buckets, [128, 512]);
    assert_eq!(set("batch.buckets=128,512").batch.buckets, [128, 512]);
    assert_eq!(set("batch.buckets=128").batch.buckets, [128]);
    assert_eq!(set("batch.tags=[a,2]").batch.tags, ["a", "2"]);
}

#[test]
fn the_users_own_keys_keep_their_values_and_order() {
    let file = "[variables]\n'a/b~' = 1e3\ntool = { z = 1, a = 2 }";
    let settings = read(file, &["variables.empty=", "variables.tool.z=3"]).unwrap();
    assert_eq!(
        serde_json::to_string(&settings.variables).unwrap(),
        r#"{"a/b~":1000.0,"empty":"","tool":{"z":3,"a":2}}"#
    );
}

#[test]
fn an_unknown_setting_names_the_nearest() {
    for (file, line, nearest) in [
        ("\n[optimizer]\nlearning_rte = 1", "line 3", "`optimizer.learning_rate`"),
        ("[optimizer]\nlr = 1", "line 2", "`optimizer.learning_rate`"),
        ("learning-rate = 1", "line 1", "`optimizer.learning_rate`"),
        ("[batch]\nsteps = 1", "line 2", "`steps`"),
        ("[batch]\nclip = 1", "line 2", "`optimizer.clip`"),
        ("\n[optimiser]\nclip = 1", "line 2", "`optimizer`"),
        ("batch_packed = true", "line 1", "`batch.packed`"),
        ("[batch]\nstale = 'Wiat'", "line 2", "`wait`"),
    ] {
        let parts = [&*format!("run.toml, {line}: "), &format!("did you mean {nearest}?")];
        assert_fails(read(file, &[]), &parts);
    }
    assert_fails(read("", &["step=3"]), &["--set step=3: ", "did you mean `steps`?"]);
    assert_fails(read("", &["batch.stale=keep"]), &["`batch.stale`", "drop, wait"]);
}

#[test]
fn a_wrong_value_names_its_setting_and_place() {
    for (file, message) in [
        (
            "\nsteps = 'ten'",
            "line 2: `steps` must be a whole number from 0 to 4294967295, not 'ten'",
        ),
        ("seed = -1", "line 1: `seed` must be a whole number, 0 or more, not -1"),
        ("seed = 1.5", "`seed` must be a whole number, 0 or more, not 1.5"),
        ("[batch]\nbuckets = [\n8,\n'x']", "line 4: `batch.buckets` must be a whole number"),
        ("optimizer.clip = nan", "`optimizer.clip`: nan is not a number"),
        ("optimizer = [1]", "`optimizer` is a section and cannot be [1]; set optimizer.clip, "),
        ("[name]\nfirst = 1", "line 1: `name` must be text, not a section"),
        ("\nname = my run", "line 2: `name = my run` is not TOML"),
        ("name =\u{a0}'x'", "no-break space"),
        ("steps = 1\nsteps = 2", "line 2: `steps = 2` is not TOML: duplicate key"),
    ] {
        assert_fails(read(file, &[]), &[message]);
    }
    assert_fails(read("steps = 1", &["steps=many"]), &["--set steps=many: `steps` must be"]);
    assert_fails(read("", &["name.first=x"]), &["`name` must be text, not a section"]);
    assert_fails(read("", &["optimizer=1,2"]), &["`optimizer` is a section and cannot be 1,2"]);
    assert_fails(read("", &["optimizer.clip=inf"]), &["inf is not a number"]);
    assert_fails(read("", &["steps="]), &["`steps` must be", "not empty"]);
    assert_fails(read("batch.stale = [1]", &[]), &["cannot be `[1]`", "drop, wait"]);
    assert_fails(read("", &["batch.tags={a=1}"]), &["must be a list in [brackets], not a section"]);
    for malformed in ["steps", "=3", "batch..packed=true"] {
        assert_fails(read("", &[malformed]), &[malformed, "NAME=VALUE"]);
    }
}

#[test]
fn great_size_and_depth_are_refused() {
    assert_fails(read(&"# padding\n".repeat(200_000), &[]), &["run.toml", "1 MiB"]);
    assert_fails(read(&format!("name = {}", "[".repeat(100_000)), &[]), &["line 1"]);
    assert_fails(read(&format!("{}a = 1", "a.".repeat(100_000)), &[]), &["line 1"]);
    assert_fails(read("", &[&format!("{}a=1", "a.".repeat(100_000))]), &["NAME=VALUE"]);
}
