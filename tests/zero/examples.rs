//! Training examples in and out.

use std::fs;
use std::io::Read;
use std::process::Command;

use serde_json::json;

use crate::Project;
use crate::support::{Gtp, assert_fails, game, json_lines, python_with};

/// With a capture, a pass, and a stone on the last point.
const GAME: &str =
    "(;GM[1]SZ[19]KM[7.5]RE[W+2.5];B[ar];W[as];B[bs];W[sa];B[];W[dd];B[pp];W[pd];B[dp];W[jj])";

fn unpacked(project: &Project, name: &str) -> String {
    let (file, mut text) = (fs::File::open(project.path(name)).unwrap(), String::new());
    flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap();
    text
}

#[test]
fn protobuf_is_imported_as_it_was_exported() {
    let project = Project::new();
    project.write("game.sgf", GAME);
    assert_eq!(project.run("export game.sgf a.pb").unwrap()["examples"], 10);
    project.run("export a.pb b.pb").unwrap();
    let bytes = fs::read(project.path("a.pb")).unwrap();
    assert!(bytes == fs::read(project.path("b.pb")).unwrap());
    assert_fails(project.run("export game.sgf a.pb"), &["a.pb: it exists"]);

    project.write("cut.pb", &bytes[..bytes.len() - 1]);
    let tally = project.run("export cut.pb c.pb").unwrap();
    assert_eq!(tally, json!({ "examples": 9, "left_out": { "broken files": 1 } }));
    assert_fails(project.run("export go.toml d.pb"), &["go.toml: example 1", "nothing to export"]);
    assert!(!project.path("d.pb").exists());
}

#[test]
#[ignore = "needs Python's protobuf"]
fn outside_pythons_protobuf_reads_our_examples() {
    let project = Project::new();
    project.write("game.sgf", GAME);
    project.run("export game.sgf examples.pb").unwrap();
    let mut command = Command::new(python_with("protobuf"));
    let found =
        json_lines(command.arg("tests/zero/read_examples.py").arg(project.path("examples.pb")))
            .unwrap();
    let turn: Vec<_> = (16 * 361..17 * 361).collect();
    assert_eq!(found.len(), 10);
    assert_eq!(
        found[0],
        json!({ "lengths": [6137, 362], "planes": turn, "policy": [19], "result": -1.0 })
    );
    assert_eq!(
        found[1],
        json!({ "lengths": [6137, 362], "planes": [361 + 19], "policy": [0], "result": 1.0 })
    );
}

#[test]
#[ignore = "needs Leela Zero"]
fn outside_training_data_is_what_leela_zero_writes() {
    let project = Project::new();
    project.write("game.sgf", GAME);
    project.write("weights.txt", crate::networks::leela_weights(1, 8));
    project.run("export game.sgf ours.gz --format leela").unwrap();
    let mut leela =
        Gtp::start(game("leelaz --cpu-only -gq -t1 -w weights.txt").current_dir(&project.0));
    // Its progress comes before the `=`.
    leela.ask("dump_supervised game.sgf theirs");
    leela.ask("name").unwrap();
    assert_eq!(unpacked(&project, "ours.gz"), unpacked(&project, "theirs.0.gz"));
}
