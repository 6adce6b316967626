//! KataGo's networks, against KataGo itself.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use keepfed::go::{Color, Game, Rules};
use keepfed::model::Network;
use keepfed::zero::{Decision, Engine, EngineSettings, GoNetwork};

use crate::Project;
use crate::katago_file::tiny_network;
use crate::support::{Gtp, assert_fails, assert_near, compiler, said_by};

static INSTALLED: LazyLock<PathBuf> = LazyLock::new(|| {
    let output = Command::new("scripts/katago.sh").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
});
const SMALL: &str =
    "etc/conda/test-files/katago/0/cpp/tests/models/g170-b6c96-s175395328-d26788732";
const LARGE: &str = "var/katago/weights/kata1-b28c512nbt-s8209287936-d4596492266.bin.gz";

/// Ladders that work and that are broken, kos, a repetition that only superko forbids, chains that
/// live whatever happens, and passes.
const POSITIONS: [(usize, &str); 10] = [
    (9, ""),
    (9, "C4 C3 D3 J9 B2"),
    (9, "C4 C3 D3 G7 B2 B3 A3 B4"),
    (9, "D5 E5 E6 F6 E4 F4 A1 G5 F5"),
    (9, "B1 B2 A2 C2 pass D1 C1 A1"),
    (9, "A2 H1 B2 H2 B1 J3 C2 H3 D2 pass D1 J8 E5 pass"),
    (9, "E5 pass pass"),
    (19, "Q16 D4 D5 R4 C4 K10 E3 E4 F4 E5"),
    (19, "C3 D4 D5 pass C4 Q16 E3 E4 F4"),
    (19, "K10 L10 L11 M11 L9 M9 Q4 N10 M10 D16 D4 L10"),
];

fn small() -> PathBuf {
    INSTALLED.join(format!("{SMALL}.bin.gz"))
}

fn settings() -> EngineSettings {
    let mut settings = EngineSettings::default();
    settings.devices = 1;
    settings.batch = 1;
    settings.size = 9;
    settings
}

fn katago(project: &Project, network: &Path) -> Gtp {
    let config = "rules = tromp-taylor\nnumSearchThreads = 1\nmaxVisits = 2\nresignThreshold = -1\n\
                  rootPolicyOptimism = 0\nnnCacheSizePowerOfTwo = 8\nlogAllGTPCommunication = false\n\
                  logSearchInfo = false\nlogToStderr = false\n";
    project.write("katago.cfg", config);
    let mut command = Command::new(INSTALLED.join("bin/katago"));
    command.args(["gtp", "-config", "katago.cfg", "-model"]).arg(network);
    Gtp::start(command.current_dir(project.path("")).stderr(Stdio::null()))
}

/// The largest difference in the policy and the value, which must be small.
#[track_caller]
fn compare(engine: &mut Engine, oracle: &mut Gtp, start: &Game, moves: &[usize]) -> f32 {
    let size = start.position().size();
    let scoring =
        if start.rules() == Rules::Japanese { "TERRITORY\",\"tax\":\"SEKI" } else { "AREA" };
    let rules = format!(
        r#"{{"ko":"POSITIONAL","scoring":"{scoring}","suicide":false,"hasButton":false,"friendlyPassOk":false}}"#
    );
    let komi = start.komi();
    for command in [
        format!("boardsize {size}"),
        "clear_board".into(),
        format!("komi {komi}"),
        format!("kata-set-rules {rules}"),
    ] {
        oracle.ask(&command).unwrap();
    }
    let mut game = start.clone();
    for &action in moves {
        let name = game.position().move_name(action);
        oracle.ask(&format!("play {:?} {name}", game.to_move())).unwrap();
        game.play(action).unwrap();
    }
    let words = oracle.ask("kata-raw-nn 0").unwrap();
    let after = |key: &str, count: usize| {
        let values = words.iter().skip_while(|&word| word != key).skip(1).take(count);
        Vec::from_iter(values.map(|it| it.parse::<f32>().unwrap().max(0.0)))
    };
    let from_the_top = after("policy", size * size);
    let mut expected = Vec::from_iter(from_the_top.rchunks(size).flatten().copied());
    expected.extend(after("policyPass", 1));
    let [win, loss] = ["whiteWin", "whiteLoss"].map(|key| after(key, 1)[0]);
    expected.push(
        (win - loss) / (win + loss) * if game.to_move() == Color::White { 1.0 } else { -1.0 },
    );

    engine.set_size(size).unwrap();
    let evaluation = engine.evaluate(&game).unwrap();
    let found = [evaluation.policy, vec![evaluation.value]].concat();
    let difference =
        found.iter().zip(&expected).fold(0f32, |most, (one, other)| most.max((one - other).abs()));
    assert!(
        found.len() == expected.len() && difference < 2e-3,
        "{difference} after {moves:?}\n{}",
        game.position()
    );
    difference
}

fn compare_positions(engine: &mut Engine, oracle: &mut Gtp, positions: &[(usize, &str)]) -> f32 {
    let difference = |(&(size, moves), komi): (&(usize, &str), f32)| {
        let start = Game::new(size, komi).unwrap();
        let moves = moves.split_whitespace().map(|it| start.position().parse_move(it).unwrap());
        compare(engine, oracle, &start, &Vec::from_iter(moves))
    };
    positions.iter().zip([7.5, 6.0, -0.5].into_iter().cycle()).map(difference).fold(0.0, f32::max)
}

/// Along a game of arbitrary moves, which is full of ataris, ladders, kos and eyes.
fn compare_along(engine: &mut Engine, oracle: &mut Gtp, start: &Game, every: usize) -> f32 {
    let mut game = start.clone();
    let mut moves = Vec::new();
    let mut state = start.position().size() as u64 + start.rules() as u64;
    let mut most = 0f32;
    while moves.len() < start.position().pass() * 5 / 4 {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let legal = game.legal_moves();
        moves.push(legal[(state >> 33) as usize % legal.len()]);
        game.play(moves[moves.len() - 1]).unwrap();
        if game.is_over() {
            break;
        } else if moves.len() % every == 0 {
            most = most.max(compare(engine, oracle, start, &moves));
        }
    }
    most
}

fn compare_all(network: &Path, games: &[(usize, Rules, usize)]) {
    let project = Project::new();
    let mut engine = Engine::with(GoNetwork::read(network).unwrap(), &settings()).unwrap();
    let mut oracle = katago(&project, network);
    let mut most = compare_positions(&mut engine, &mut oracle, &POSITIONS);
    for &(size, rules, every) in games {
        let mut start = Game::new(size, 6.5).unwrap();
        start.set_rules(rules);
        most = most.max(compare_along(&mut engine, &mut oracle, &start, every));
    }
    println!("the largest difference is {most}");
}

#[test]
#[ignore = "needs KataGo"]
fn outside_the_small_network_says_what_katago_does() {
    let tromp_taylor = Rules::TrompTaylor;
    compare_all(
        &small(),
        &[
            (19, tromp_taylor, 5),
            (9, tromp_taylor, 1),
            (9, Rules::Japanese, 3),
            (6, tromp_taylor, 1),
        ],
    );
}

#[test]
#[ignore = "needs KataGo, and takes minutes"]
fn long_the_28_block_network_says_what_katago_does() {
    compare_all(
        &INSTALLED.join(LARGE),
        &[(19, Rules::TrompTaylor, 60), (9, Rules::TrompTaylor, 10)],
    );
}

#[test]
#[ignore = "needs KataGo"]
fn outside_every_version_is_read_as_katago_reads_it() {
    let project = Project::new();
    for version in 8..=15 {
        let path = project.path(if version % 2 == 0 { "tiny.txt" } else { "tiny.bin" });
        fs::write(&path, tiny_network(version, version % 2 == 1)).unwrap();
        let mut engine = Engine::with(GoNetwork::read(&path).unwrap(), &settings()).unwrap();
        compare_positions(&mut engine, &mut katago(&project, &path), &POSITIONS[2..6]);
    }
}

#[test]
#[ignore = "needs the GPU compiler"]
fn outside_every_kind_of_block_compiles_for_an_h100() {
    let project = Project::new();
    project.write("tiny", tiny_network(15, true));
    let network = GoNetwork::read(project.path("tiny")).unwrap();
    for program in network.planned_programs(19, 32).unwrap() {
        let memory = compiler().memory(&program, &"h100:1x1".parse().unwrap()).unwrap();
        assert!(memory.peak_bytes > 100_000 && !program.text().contains("custom_call"));
    }
}

#[test]
#[ignore = "needs KataGo's network, Node.js and Sabaki's client"]
fn outside_sabakis_client_plays_19x19_to_its_score() {
    let project = Project::new();
    let install = [
        "install",
        "--no-audit",
        "--no-fund",
        "--ignore-scripts",
        "--prefix=.",
        "@sabaki/gtp@3.0.0",
    ];
    said_by(Command::new("npm").args(install).current_dir(project.path("")));
    project.write("client.js", include_str!("sabaki_client.js"));
    let mut client = Command::new("node");
    client.args(["client.js", env!("CARGO_BIN_EXE_keepfed")]).arg(small()).env_remove("XLA_FLAGS");
    said_by(client.current_dir(project.path("")));
    let game: serde_json::Value = keepfed::files::read_json(project.path("game.json")).unwrap();
    let moves = game["moves"].as_array().unwrap();
    assert!(moves.len() > 150 && moves[moves.len() - 2..] == ["pass", "pass"], "{game}");

    let mut oracle = katago(&project, &small());
    for command in
        ["boardsize 19", "komi 7.5", "kata-set-rules chinese", "kata-set-param maxVisits 50"]
    {
        oracle.ask(command).unwrap();
    }
    for (color, action) in ["b", "w"].iter().cycle().zip(moves) {
        oracle.ask(&format!("play {color} {}", action.as_str().unwrap())).unwrap();
    }
    // With dead stones on the board, KataGo gives its estimate of the lead and not a count.
    let for_black = |score: &str| {
        score[2..].parse::<f32>().unwrap() * if score.starts_with("B+") { 1.0 } else { -1.0 }
    };
    let estimate = for_black(&oracle.ask("final_score").unwrap()[0]);
    let score = for_black(game["score"].as_str().unwrap());
    assert!((score - estimate).abs() <= 10.0, "KataGo says {estimate} of {game}");
}

#[test]
fn one_engine_plays_any_size_and_text_is_read_as_floats_are() {
    let project = Project::new();
    let policies = [false, true].map(|is_binary| {
        project.write("tiny", tiny_network(15, is_binary));
        let found = project.run("eval --net tiny --size 5 --moves 'A2 C3 B1'").unwrap();
        serde_json::from_value::<Vec<f32>>(found["policy"].clone()).unwrap()
    });
    assert_near(&policies[0], &policies[1], 1e-6);
    let illegal = Vec::from_iter((0..26).filter(|&action| policies[0][action] == 0.0));
    assert_eq!(illegal, [0, 1, 5, 12]);

    let mut settings = settings();
    settings.simulations = 4;
    settings.resign_threshold = -1.0;
    let mut engine =
        Engine::with(GoNetwork::read(project.path("tiny")).unwrap(), &settings).unwrap();
    for size in [2, 13] {
        let game = Game::new(size, 0.5).unwrap();
        assert!(
            matches!(engine.decide(&game), Ok(Decision::Play(action)) if action <= size * size)
        );
        assert_eq!(engine.shape().size, size);
    }
    assert_fails(engine.set_size(20), &["2 to 19"]);
}

#[test]
fn a_cut_or_unsupported_file_is_refused_by_name() {
    let project = Project::new();
    let read = |bytes: &[u8]| {
        project.write("network.bin", bytes);
        GoNetwork::read(project.path("network.bin"))
    };
    for is_binary in [false, true] {
        let whole = tiny_network(15, is_binary);
        for length in (30..whole.len() - 1).step_by(whole.len() / 150).chain([whole.len() - 2]) {
            assert_fails(
                read(&whole[..length]),
                &["network.bin: this KataGo network is cut short"],
            );
        }
    }
    let text = String::from_utf8(tiny_network(15, false)).unwrap();
    assert!(read(text.replace('\n', "\r\n").as_bytes()).is_ok());
    for (old, new, cause) in [
        ("\n15\n", "\n7\n", "version 7, and keepfed runs 8 to 15"),
        ("\n15\n", "\n16\n", "version 16"),
        ("150\n0\n", "150\n1\n", "a human's rank"),
        ("gpool_block", "attention_block", "unknown kind \"attention_block\""),
        ("MISH", "SILU", "unknown activation"),
        ("stem\n5\n5\n22\n32\n1", "stem\n5\n5\n22\n32\n2", "dilated"),
        ("stem\n5\n5\n22\n32", "stem\n5\n5\n22\n99999999", "a size is 99999999"),
        (" 0.", " nan 0.", "a weight is NaN"),
        ("20\n40\n", "inf\n40\n", "a weight is inf"),
    ] {
        assert_fails(read(text.replacen(old, new, 1).as_bytes()), &[cause]);
    }
    project.write("network.bin", text);
    assert_fails(Network::read(project.path("network.bin")), &["KataGo's", "not trained"]);
}
