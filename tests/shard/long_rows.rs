//! How the step's memory grows with its rows, by XLA's CPU compiler.

use std::process::Command;

use keepfed::agent::{Outline, Settings};
use keepfed::model::Architecture;
use keepfed::shard::{TransformerShape, Workload};

use crate::support::{json_lines, python_with};

/// A narrow model, in which scores or logits would be nearly all of the memory.
#[test]
#[ignore = "needs Python with JAX"]
fn outside_a_long_row_holds_neither_its_scores_nor_its_logits() {
    let mut shape = TransformerShape::default();
    (shape.vocabulary, shape.hidden, shape.intermediate, shape.layers) = (32_768, 256, 1024, 4);
    (shape.heads, shape.kv_heads, shape.head_size) = (4, 2, 64);
    let [short, long] = [4096, 8192].map(|length| {
        let mut workload = Workload::new(shape.clone(), length, 1);
        (workload.bfloat16, workload.recompute) = (false, Some(false));
        let plans = workload.plan(&"v5e:1x1".parse().unwrap()).unwrap();
        let outline = Outline::new(&Settings::default(), Architecture::new(&shape).unwrap());
        let programs = outline.unwrap().programs(&workload, &plans[0]);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, programs.unwrap()[0].text()).unwrap();
        let mut script = Command::new(python_with("jax"));
        script.arg("tests/shard/temporary_bytes.py").arg(file.path());
        json_lines(&mut script).unwrap()[0].as_u64().unwrap() as usize
    });
    println!("temporary bytes: {short} and {long}");
    assert!(short < long && long <= 2 * short + short / 20);
    assert!(long < 4 * 8192 * shape.vocabulary);
}
