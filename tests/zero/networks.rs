//! Network files, ours and Leela Zero's.

use std::fs;
use std::io::{Cursor, Write};
use std::process::Stdio;

use keepfed::model::{Network, TowerShape};
use serde_json::Value;

use crate::Project;
use crate::support::{Gtp, assert_fails, assert_near, game};

/// Arbitrary weights for 19x19 with two blocks.
pub fn leela_weights(version: u32, filters: usize) -> String {
    let (mut state, mut text) = (1u64, format!("{version}\n"));
    let mut line = |count: usize, mean: f32, spread: f32| {
        let numbers = (0..count).map(|_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            format!("{:.4}", mean + spread * ((state >> 40) as f32 / (1 << 23) as f32 - 1.0))
        });
        text += &(numbers.collect::<Vec<_>>().join(" ") + "\n");
    };
    let mut layers = vec![(filters, 9 * 18, true)];
    layers.extend([(filters, 9 * filters, true); 4]);
    layers.extend([
        (2, filters, true),
        (362, 722, false),
        (1, filters, true),
        (256, 361, false),
        (1, 256, false),
    ]);
    for (outputs, inputs, is_unit) in layers {
        line(
            outputs * inputs,
            0.0,
            if outputs == 362 { 6.0 } else { 2.0 } / (inputs as f32).sqrt(),
        );
        line(outputs, if outputs <= 2 && is_unit { 1.0 } else { 0.0 }, 0.2);
        if is_unit {
            line(outputs, 0.0, 0.2);
            line(outputs, 1.0, 0.5);
        }
    }
    text
}

fn read(bytes: impl Into<Vec<u8>>) -> keepfed::Result<Network> {
    Network::from_reader(Cursor::new(bytes.into()))
}

fn floats(values: &Value) -> Vec<f32> {
    serde_json::from_value(values.clone()).unwrap()
}

#[test]
#[ignore = "needs Leela Zero"]
fn outside_evaluations_agree_with_leela_zero() {
    let project = Project::new();
    // Both kinds of kernel, both versions, a capture, a pass, and more moves than the history.
    for (version, filters, moves) in
        [(1, 16, "D4 Q16 pass"), (2, 16, "A2 A1 B1 Q3 K10 R17 C16 pass T19"), (2, 8, "")]
    {
        project.write("weights.txt", leela_weights(version, filters));
        let ours = project.run(&format!("eval --net weights.txt --moves '{moves}'")).unwrap();
        let mut command = game("leelaz --cpu-only -g -t1 -w weights.txt");
        let mut leela = Gtp::start(
            command.current_dir(&project.0).stderr(fs::File::create(project.path("said")).unwrap()),
        );
        for (color, action) in ["b", "w"].iter().cycle().zip(moves.split_whitespace()) {
            leela.ask(&format!("play {color} {action}")).unwrap();
        }
        leela.ask("heatmap").unwrap();
        let said = fs::read_to_string(project.path("said")).unwrap();
        let lines: Vec<_> = said.lines().rev().take(21).collect();
        let last = |line: &str| line.rsplit(' ').next().unwrap().parse::<f32>().unwrap();
        assert_near(&[ours["value"].as_f64().unwrap() as f32], &[2.0 * last(lines[0]) - 1.0], 1e-4);
        let points = lines[2..].iter().flat_map(|line| line.split_whitespace()).map(last);
        let (mut board, mut largest) = (keepfed::go::Game::new(19, 7.5).unwrap(), 0f32);
        moves
            .split_whitespace()
            .for_each(|it| board.play(board.position().parse_move(it).unwrap()).unwrap());
        // It prints truncated thousandths, and 0 for an illegal move.
        let theirs: Vec<_> = points.chain([last(lines[1])]).collect();
        for action in board.legal_moves() {
            assert_near(&[1e3 * floats(&ours["policy"])[action]], &[theirs[action] + 0.5], 0.51);
            largest = largest.max(theirs[action]);
        }
        assert!(largest > 20.0, "a policy that tells points apart");
    }
}

#[test]
fn leela_zeros_weights_read_however_they_were_saved() {
    let (project, text) = (Project::new(), leela_weights(2, 2));
    let network = read(text.clone()).unwrap();
    let TowerShape { size, blocks, filters, .. } = *network.shape();
    assert_eq!((size, blocks, filters), (19, 2, 2));
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    packed.write_all(text.as_bytes()).unwrap();
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', " \r\n"));
    for bytes in [packed.finish().unwrap(), windows.into(), text.trim_end().into()] {
        assert!(read(bytes).unwrap() == network);
    }
    network.save(project.path("ours.safetensors")).unwrap();
    assert!(Network::read(project.path("ours.safetensors")).unwrap() == network);
}

#[test]
fn broken_weights_name_their_fault() {
    let text = leela_weights(1, 2);
    let with_line = |number: usize, new: &str| {
        let lines =
            text.lines().enumerate().map(|(at, line)| if at + 1 == number { new } else { line });
        read(lines.collect::<Vec<_>>().join("\n"))
    };
    assert_fails(read(""), &["neither"]);
    assert_fails(with_line(1, "3"), &["first line is 1 or 2"]);
    assert_fails(read(&text[..text.find("\n1.").unwrap()]), &["cut short"]);
    assert_fails(with_line(4, "1 2 3"), &["line 4 has 3 numbers, not 2"]);
    assert_fails(with_line(4, "1 nan"), &["line 4: \"nan\""]);
    assert_fails(with_line(5, "1 -1"), &["stem.running_var holds -1"]);
    assert_fails(read("1\n".repeat(100_000)), &["256 blocks"]);

    let sound = fs::read("tests/data/zero/v1.run/network.safetensors").unwrap();
    assert_fails(read(&sound[..sound.len() - 1]), &["damaged"]);
    assert_fails(
        read([&sound[..sound.len() - 1], &[!sound[sound.len() - 1]]].concat()),
        &["checksum"],
    );
    let at = sound.windows(10).position(|it| it == br#"format\":1"#).unwrap() + 9;
    assert_fails(read([&sound[..at], b"3", &sound[at + 1..]].concat()), &["format 3", "up to 2"]);
    assert_fails(
        Network::read("tests/data/reference/tied/model.safetensors"),
        &["no network for a game"],
    );
}

#[test]
fn a_network_of_the_first_format_says_what_it_did() {
    let project = Project::new();
    let path = fs::canonicalize("tests/data/zero/v1.run").unwrap();
    let mut command = project.go("eval --moves 'B2 pass A1' --komi 0.5 --net");
    let found =
        crate::support::json_lines(command.arg(path).stdin(Stdio::null())).unwrap().remove(0);
    let expected: Value =
        serde_json::from_slice(&fs::read("tests/data/zero/v1.eval.json").unwrap()).unwrap();
    assert_near(&floats(&found["policy"]), &floats(&expected["policy"]), 1e-5);
    assert!((found["value"].as_f64().unwrap() - expected["value"].as_f64().unwrap()).abs() < 1e-5);
    assert_fails(project.run("eval --moves 'E5 e5'"), &["move 2", "taken"]);
}
