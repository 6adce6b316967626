//! The planner against libtpu, which only ever runs in the command's child process.

use std::process::Command;

use keepfed::DType;
use keepfed::run::Compiler;
use keepfed::shard::{Mesh, Spec, Topology};
use keepfed::spmd::{Layout, Program, ShardMap};
use serde_json::{Value, json};

use crate::support::{assert_fails, compiler, json_lines, keepfed};
use crate::{Case, arguments, check_predictions, llama_config, plan, plan_with};

const TOLERANCE: f64 = 0.15;

const SMALL: &[Case] = &[(1, "v5e:2x2", 1024, 16, ""), (1, "v5e:2x2", 1024, 64, "--sampler")];
const PLANNERS_CHOICES: &[Case] = &[
    (8, "v5e:4x8", 4096, 64, ""),
    (70, "v5p:4x4x8", 4096, 128, ""),
    (70, "v6e:16x16", 4096, 256, ""),
    (405, "v5p:8x8x8", 4096, 512, ""),
    (70, "v5p:4x4x8", 4096, 128, "--sampler"),
    (70, "v6e:16x16", 4096, 256, "--sampler"),
];
const OTHER_MESHES: &[Case] = &[
    (1, "v6e:2x2", 512, 32, "--mesh fsdp=2,tp=2"),
    (1, "v5p:2x2x1", 2048, 16, "--mesh data=4 --float32"),
    (8, "v4:4x4x4", 2048, 64, "--mesh fsdp=16,tp=4"),
    (8, "v5p:2x2x2", 8192, 8, "--mesh tp=8"),
    (8, "tpu7x:2x2x1", 4096, 32, "--mesh fsdp=8"),
    (70, "v5e:16x16", 2048, 128, "--mesh fsdp=16,tp=16"),
    (70, "tpu7x:4x4x4", 4096, 256, "--mesh data=2,fsdp=32,tp=2"),
];
const LONG_ROWS: &[Case] = &[(70, "v5p:4x4x8", 32_768, 32, "")];
const DOUBLED_ROW: [Case; 2] =
    [(8, "v5p:2x2x2", 4096, 8, FIXED_CHOICES), (8, "v5p:2x2x2", 8192, 8, FIXED_CHOICES)];
const FIXED_CHOICES: &str = "--mesh fsdp=8 --rows-per-device 1 --recompute false";

/// Each is a model's config and arguments. Two small layers make compiling quick.
fn mosaic_cases() -> [(Value, String); 3] {
    [
        (64, "--topology v5e:2x2 --seq-len 1000 --float32"),
        (128, "--topology v5p:2x2x1 --seq-len 8192"),
        (128, "--topology v6e:2x2 --seq-len 4096"),
    ]
    .map(|(head_size, arguments)| {
        let config = json!({
            "model_type": "llama", "vocab_size": 16_384, "hidden_size": 512, "intermediate_size": 1024,
            "num_hidden_layers": 2, "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": head_size,
        });
        (config, format!("--compile {arguments} --mosaic --mesh data=2,tp=2 --batch 2"))
    })
}

/// A program that updates `bytes` in place on each device.
pub fn holding(bytes: u64, topology: &Topology) -> Program {
    let map =
        ShardMap::new(&Mesh::new(&[("data", topology.devices())]).unwrap().for_model().unwrap());
    let part =
        Layout::new(DType::F32, &[(bytes / 64 / 4096) as usize / 8 * 8, 1024], Spec::default());
    for input in map.inputs(&vec![part; 64]).unwrap() {
        map.update(input, input + 1.0);
    }
    map.program()
}

#[test]
fn a_crash_of_the_compilers_process_is_an_error() {
    let compiler = Compiler::new(|| {
        let mut shell = Command::new("sh");
        shell.args(["-c", "echo 'F0000 Check failed: x' >&2; echo trace >&2; kill -KILL $$"]);
        shell
    });
    for (topology, said) in
        [("v5e:2x2", "the TPU compiler crashed"), ("h100:1x2", "the GPU compiler crashed")]
    {
        let topology = topology.parse().unwrap();
        let result = compiler.memory(&holding(1 << 30, &topology), &topology);
        assert_fails(result, &[said, "SIGKILL", "Check failed: x"]);
    }
}

#[test]
fn libtpu_is_not_loaded_on_a_machine_without_a_tpu() {
    let folder = tempfile::tempdir().unwrap();
    let [named, linked, offered] =
        ["libtpu.so", "link.so", "copy.so"].map(|it| folder.path().join(it));
    for path in [&named, &offered] {
        std::fs::write(path, "not a library").unwrap();
    }
    std::os::unix::fs::symlink(&named, &linked).unwrap();
    for path in [&named, &linked, &offered] {
        let mut devices = keepfed();
        devices.env("TPU_SKIP_MDS_QUERY", "0").env("TPU_LIBRARY_PATH", &offered);
        let refused = json_lines(devices.args(["devices", "--plugin"]).arg(path));
        assert_fails(refused, &["has no TPU", "keepfed plan --compile"]);
    }
    let hinted = folder.path().join("libpjrt_tpuv5.so");
    std::fs::write(&hinted, "not a library").unwrap();
    let mut devices = keepfed();
    devices.env_clear().env("PJRT_LIBRARY_PATH", &hinted).arg("devices");
    assert_fails(json_lines(&mut devices), &["has no TPU"]);
}

/// All that comes before the compiler: a plan fits, and its programs are built and handed over.
#[test]
fn every_case_gets_as_far_as_loading_the_compiler() {
    let no_library = tempfile::NamedTempFile::new().unwrap();
    let llamas = [SMALL, PLANNERS_CHOICES, OTHER_MESHES, LONG_ROWS, &DOUBLED_ROW].concat();
    let llamas =
        llamas.iter().map(|case @ &(billions, ..)| (llama_config(billions), arguments(case)));
    for (config, arguments) in llamas.chain(mosaic_cases()) {
        let mut command = keepfed();
        command.env_clear().env("TPU_LIBRARY_PATH", no_library.path());
        let refused = plan_with(command, &config, &arguments);
        assert_fails(refused, &["the TPU compiler failed", "no usable PJRT plugin"]);
    }
}

#[test]
#[ignore = "needs libtpu"]
fn tpu_each_chips_memory_is_what_the_compiler_allows() {
    let compiler = compiler();
    for name in ["v4:2x2x1", "v5e:2x2", "v5p:2x2x1", "v6e:2x2", "tpu7x:2x2x1"] {
        let topology: Topology = name.parse().unwrap();
        let compile = |percent| {
            compiler.memory(&holding(topology.device_bytes() * percent / 100, &topology), &topology)
        };
        assert_eq!(compile(99).unwrap().peak_bytes * 100 / topology.device_bytes(), 98, "{name}");
        assert_fails(compile(101), &["the TPU compiler failed", "HbmOom"]);
    }
}

#[test]
#[ignore = "needs libtpu"]
fn tpu_a_small_plan_is_within_15_percent_of_the_compiler() {
    check_predictions(SMALL, TOLERANCE);
}

#[test]
#[ignore = "needs libtpu"]
fn tpu_the_planners_choices_compile_within_15_percent() {
    check_predictions(PLANNERS_CHOICES, TOLERANCE);
}

#[test]
#[ignore = "needs libtpu"]
fn tpu_other_meshes_and_chips_compile_within_15_percent() {
    check_predictions(OTHER_MESHES, TOLERANCE);
}

#[test]
#[ignore = "needs libtpu"]
fn tpu_70b_compiles_within_15_percent_with_rows_of_32768() {
    check_predictions(LONG_ROWS, TOLERANCE);
}

#[test]
#[ignore = "needs libtpu"]
fn tpu_the_mosaic_kernels_compile_for_three_chips() {
    for (config, arguments) in mosaic_cases() {
        let plan = plan_with(keepfed(), &config, &arguments).unwrap();
        assert!(plan["compiled_bytes"].as_u64().unwrap() > 0);
    }
}

#[test]
#[ignore = "needs libtpu"]
fn tpu_a_row_twice_as_long_takes_at_most_twice_the_temporary_memory() {
    let [short, long] = DOUBLED_ROW.map(|case @ (billions, ..)| {
        let found = plan(billions, &arguments(&case)).unwrap();
        // Arguments and results: the weights, their next version and two moments, in float32.
        found["compiled_bytes"].as_f64().unwrap()
            - 16.0 * found["parameters"].as_f64().unwrap() / 8.0
    });
    println!("temporary bytes: {short:.3e} and {long:.3e}");
    assert!(short < long && long < 2.05 * short);
}
