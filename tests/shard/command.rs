use serde_json::{Value, json};

use crate::plan;
use crate::support::{assert_fails, json_lines, keepfed, parse_lines};

fn joined(list: &Value, between: &str, show: impl Fn(&Value) -> String) -> String {
    list.as_array().unwrap().iter().map(show).collect::<Vec<_>>().join(between)
}

/// The values are those of JAX's `NamedSharding.devices_indices_map`.
#[test]
fn slices_and_refusals_match_jax() {
    let cases = parse_lines(&std::fs::read_to_string("tests/data/shard_slices.jsonl").unwrap());
    assert_eq!(cases.len(), 120);
    for case in cases {
        let name = |axis: &Value| axis.as_str().unwrap().to_owned();
        let dimension =
            |axes: &Value| if *axes == json!([]) { "_".into() } else { joined(axes, "+", name) };
        let mut command = keepfed();
        command.args(["shard", "--json", "--mesh"]);
        command.arg(joined(&case["mesh"], ",", |axis| format!("{}={}", name(&axis[0]), axis[1])));
        command.arg("--shape").arg(joined(&case["shape"], ",", Value::to_string));
        command.arg("--spec").arg(joined(&case["spec"], ",", dimension));
        let found =
            json_lines(&mut command).map_or(Value::Null, |lines| lines[0]["slices"].clone());
        assert_eq!(found, case["slices"], "{case}");
    }
}

#[test]
fn a_plan_has_the_promised_fields() {
    let found =
        plan(70, "--topology v5p:4x4x8 --seq-len 4096 --batch 128 --mesh tp=4,fsdp=32").unwrap();
    assert_eq!(found["parameters"], 70_553_706_496u64);
    assert_eq!(found["mesh"], json!({ "data": 1, "fsdp": 32, "tp": 4 }));
    let kinds = found["memory"].as_object().unwrap().values();
    assert_eq!(found["predicted_bytes"], kinds.map(|it| it.as_u64().unwrap()).sum::<u64>());
    // No step is quicker than its 6 operations a parameter and token at the chips' peak.
    assert!(found["step_seconds"].as_f64().unwrap() > 6.0 * 69.5e9 * 4096.0 / 459e12);
    assert!(found.get("compiled_bytes").is_none());
}

#[test]
fn bad_requests_are_errors() {
    for (arguments, said) in [
        ("--topology v7:2x2 --seq-len 8 --batch 8", "unknown chip"),
        ("--topology v5e:8x8 --seq-len 0 --batch 8", "a row has 1 to"),
        ("--topology v5e:8x8 --seq-len 8 --batch 18446744073709551615", "a batch has 1 to"),
        ("--topology v5e:8x8 --seq-len 16777216 --batch 16777216", "too few"),
        ("--topology v5e:8x8 --seq-len 8 --batch 8 --mesh tp=8,tp=8", "named twice"),
        ("--topology v5e:8x8 --seq-len 8 --batch 8 --mesh model=64", "no mesh axis model"),
    ] {
        assert_fails(plan(8, arguments), &[said]);
    }
}

#[test]
#[ignore = "needs KEEPFED_PYTHON"]
fn long_jax_takes_the_specs_and_stores_as_much() {
    let found =
        plan(1, "--topology v5p:2x2x2 --seq-len 512 --batch 8 --mesh data=2,fsdp=2,tp=2").unwrap();
    let pasted = found["jax"].as_str().unwrap();
    let dims = pasted.lines().filter_map(|line| line.split_once(",  # ")).map(|it| it.1);
    let program = format!(
        "{pasted}\nimport math\n\
         shard = lambda spec, dims: jax.sharding.NamedSharding(mesh, spec).shard_shape(tuple(dims))\n\
         print(sum(map(math.prod, map(shard, specs.values(), [{}]))))",
        dims.collect::<Vec<_>>().join(", ")
    );
    let mut python = std::process::Command::new(std::env::var_os("KEEPFED_PYTHON").unwrap());
    python.envs([("JAX_PLATFORMS", "cpu"), ("JAX_NUM_CPU_DEVICES", "8")]).args(["-c", &program]);
    let stored = json_lines(&mut python).unwrap()[0].as_u64().unwrap();
    assert_eq!(found["memory"]["optimizer"], 8 * stored);
}

#[test]
fn a_plan_says_what_keeps_the_runs_actors_from_working_under_it() {
    let caveats = |more: &str| {
        let found = plan(8, &format!("--topology h100:1x8 --seq-len 4096 {more}")).unwrap();
        found["caveats"].to_string()
    };
    assert!(caveats("--batch 128").contains("actors, which would take 50.5 GB"));
    assert!(!caveats("--batch 128 --set actors.device.mesh=tp=8").contains("actors"));
    assert!(!caveats("--batch 128 --set actors.device.plugin=cpu").contains("actors"));
    assert!(!caveats("--batch 16 --sampler").contains("group"));
    assert!(caveats("--batch 16 --sampler --mesh data=8").contains("batch.group_size = 8"));
}
