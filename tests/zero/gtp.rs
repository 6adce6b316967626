//! The engine, through GTP.

use std::fs::File;
use std::io::{Cursor, Write};
use std::process::Stdio;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Instant;

use keepfed::go::Rules;
use keepfed::model::Network;
use keepfed::zero::{Engine, EngineSettings};

use crate::Project;
use crate::support::{Gtp, Running, wait_for};

const OTHER_SIZE: &str = "this network plays 9x9, not 19x19. For any size up to 19, name one of \
                          KataGo's networks with --net; or train one with network.size";

/// The answers to `script`, from the network that ships and at first by Tromp and Taylor's rules.
pub fn answers(script: impl Into<Vec<u8>>) -> Vec<String> {
    static ENGINE: LazyLock<Mutex<Engine>> = LazyLock::new(|| {
        let mut settings = EngineSettings::default();
        (settings.simulations, settings.devices, settings.batch) = (40, 2, 1);
        settings.rules = Rules::TrompTaylor;
        Mutex::new(Engine::new(&Network::shipped(), &settings).unwrap())
    });
    let (mut engine, mut output) =
        (ENGINE.lock().unwrap_or_else(PoisonError::into_inner), Vec::new());
    engine.serve_gtp(Cursor::new(script.into()), &mut output).unwrap();
    let output = String::from_utf8(output).unwrap();
    output.strip_suffix("\n\n").unwrap().split("\n\n").map(|it| it.trim_end().to_owned()).collect()
}

/// Each line is a command, `->`, and its answer.
#[track_caller]
pub fn check(dialogue: &str) {
    let pairs = dialogue.lines().map(|line| line.split_once(" -> ").unwrap());
    let (commands, expected): (Vec<_>, Vec<_>) = pairs.unzip();
    assert_eq!(answers(commands.join("\n")), expected);
}

#[test]
fn lines_are_read_as_the_protocol_says() {
    let script = b"\xef\xbb\xbf1 protocol_version\r\n\n  # \xff\n\t007\tNa\x01ME # why\n5\nquit now\n9 quit\nname\n";
    assert_eq!(
        answers(*script),
        ["=1 2", "=007 keepfed", "?5 unknown command", "? syntax error", "=9"]
    );
    let long = format!("3 komi 1{0}\nname #{0}\n", "0".repeat(1 << 20));
    assert_eq!(answers(long), ["?3 the line is longer than 64 KiB", "= keepfed"]);
    let listed = answers("list_commands").remove(0);
    for name in listed[2..].lines() {
        assert_eq!(answers(format!("known_command {name}\n{name} ? ? ? ? ? ?"))[0], "= true");
        assert_ne!(answers(format!("{name} ? ? ? ? ? ?"))[0], "? unknown command");
    }
    check("known_command fly -> = false");
}

#[test]
fn a_bad_line_changes_nothing() {
    let bad = [
        "play b e5",
        "play w k1",
        "play x a1",
        "play b",
        "play b a0",
        "play b i1",
        "boardsize 19",
        "boardsize -9",
        "komi nan",
        "komi 1e99",
        "fixed_handicap 2",
        "set_free_handicap a1 b2",
        "loadsgf nowhere.sgf",
        "loadsgf Cargo.toml",
        "loadsgf src",
        "time_left b soon 0",
        "time_settings 1 2",
        "kgs-time_settings fischer 1 1",
        "genmove",
        "genmove red",
        "lz-analyze fast",
        "clear_board now",
    ];
    let state = "showboard\nfinal_score\nundo\nundo";
    let found = answers(format!("play b e5\n{}\n{state}", bad.join("\n")));
    assert!(found[1..=bad.len()].iter().all(|it| it.starts_with("? ")), "{found:?}");
    assert_eq!(found[bad.len() + 1..], answers(format!("play b e5\n{state}"))[1..]);
}

#[test]
fn moves_are_played_out_of_turn_counted_and_taken_back() {
    check(
        "komi 0 -> =
         final_score -> = 0
         play W a2 -> =
         play white B1 -> =
         play b A1 -> ? illegal move
         final_score -> = W+81
         play black e5 -> =
         KOMI -1.5 -> =
         final_score -> = W+0.5
         undo -> =
         undo -> =
         final_status_list alive -> = A2
         final_status_list dead -> =
         boardsize 9 -> =
         undo -> ? cannot undo",
    );
}

#[test]
fn handicaps_are_placed_once_on_an_empty_board() {
    check(
        "fixed_handicap 10 -> ? invalid number of stones
         fixed_handicap 3 -> = C3 C7 G7
         undo -> ? cannot undo
         place_free_handicap 2 -> ? board not empty
         clear_board -> =
         place_free_handicap 81 -> ? invalid number of stones
         set_free_handicap a1 A1 -> ? bad vertex list
         set_free_handicap a1 pass -> ? bad vertex list
         set_free_handicap a1 j9 -> =
         play w j9 -> ? illegal move",
    );
    for count in [2, 12, 80] {
        assert_eq!(
            answers(format!("place_free_handicap {count}"))[0].split(' ').count(),
            count + 1
        );
    }
}

#[test]
fn a_record_loads_up_to_a_move_with_its_komi() {
    let project = Project::new();
    project.write("a game.sgf", "(;SZ[9]KM[2,5]AB[aa];W[ee];B[cc];AE[aa];W[gg])");
    project.write("large.sgf", "(;SZ[19];B[ee])");
    let [game, large] =
        ["a game.sgf", "large.sgf"].map(|it| project.path(it).display().to_string());
    check(&format!(
        "loadsgf {game} 2 -> =
         final_score -> = W+2.5
         loadsgf {game} -> =
         final_score -> = W+3.5
         loadsgf {large} -> ? cannot load file: {OTHER_SIZE}
         boardsize 19 -> ? unacceptable size: {OTHER_SIZE}
         undo -> =
         play b g3 -> ="
    ));
}

#[test]
fn the_engine_ends_a_game_that_it_has_won_and_gives_up_one_that_is_lost() {
    check("play b e5 -> =\nplay w pass -> =\ngenmove b -> = pass\nfinal_score -> = B+73.5");
    // Passing would let Black end the game half a point ahead, however sure White is.
    assert_ne!(answers("komi 80.5\nplay b e5\ngenmove w")[2], "= pass");
    let analysis = answers("komi 80.5\nplay b e5\nplay w pass\nlz-analyze").remove(3);
    assert!(
        analysis.starts_with("=\ninfo move pass") && analysis.contains("winrate 10000"),
        "{analysis}"
    );
    let stones = "c3 e3 g3 c5 e5 g5 c7 e7 g7".split(' ').map(|it| format!("play w {it}\n"));
    let lost = format!("komi 70\n{}showboard\ngenmove b\nshowboard", stones.collect::<String>());
    let found = answers(lost).split_off(10);
    assert_eq!([&found[1], &found[2]], ["= resign", &found[0]]);
}

#[test]
fn the_network_that_ships_captures_a_chain_in_atari() {
    let moves = "pass c3 pass d3 c5 c4 d6 e3 e6 f3 f6 g3 g5 d5 d4 e5 e4 g4 pass f5".split(' ');
    let plays = moves.zip(["b", "w"].iter().cycle()).map(|(it, by)| format!("play {by} {it}"));
    let project = Project::new();
    let mut engine = Gtp::start(&mut project.go("gtp --devices 1"));
    plays.for_each(|play| assert!(engine.ask(&play).is_some()));
    assert_eq!(engine.ask("genmove b").unwrap(), ["F4"]);
    assert_eq!(engine.ask("play w f4"), None);
}

#[test]
fn analysis_streams_until_a_line_comes_and_pondering_fills_the_tree() {
    let project = Project::new();
    let mut engine =
        Gtp::start(project.go("gtp --sims 30 --batch 1 --ponder").stderr(Stdio::inherit()));
    let visits = |line: &str| -> u32 {
        let moves = line.split("info move ").skip(1).enumerate().map(|(order, info)| {
            let words: Vec<_> = info.split_whitespace().collect();
            let keys: Vec<_> = words[1..12].iter().step_by(2).copied().collect();
            assert_eq!(keys, ["visits", "winrate", "prior", "lcb", "order", "pv"]);
            assert_eq!((words[10], words[12]), (&*order.to_string(), words[0]));
            assert!([4, 6, 8].iter().all(|&at| words[at].parse::<u32>().unwrap() <= 10_000));
            words[2].parse::<u32>().unwrap()
        });
        moves.sum()
    };
    writeln!(engine.input, "4 lz-analyze b 1").unwrap();
    assert_eq!(engine.line(), "=4");
    while visits(&engine.line()) < 100 {}
    writeln!(engine.input).unwrap();
    while !engine.line().is_empty() {}

    let answer = engine.ask("lz-genmove_analyze b interval 0").unwrap();
    assert_eq!(answer[answer.len() - 2..], ["play", &answer[2]], "the first move that is listed");
    // With a limit of 30, only pondering can bring the reply's search to more than 100.
    crate::support::wait_for("pondering", || {
        assert_eq!(engine.ask("clear_board"), Some(Vec::new()));
        engine.ask("genmove b").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(500));
        (visits(&engine.ask("lz-genmove_analyze w 0").unwrap().join(" ")) > 100).then_some(())
    });
}

#[test]
fn katagos_analysis_has_the_movers_lead_and_ownership_from_the_top_left() {
    let walls = (1..=9).map(|column| {
        let column = char::from(b" ABCDEFGHJ"[column]);
        format!("play b {column}4\nplay w {column}3\n")
    });
    let walls = walls.collect::<String>();
    for (color, sign) in [("b", 1.0), ("w", -1.0)] {
        let flags = "maxmoves 2 rootInfo true ownership true pvVisits true";
        let answer =
            answers(format!("{walls}kata-genmove_analyze {color} 0 {flags}")).pop().unwrap();
        let words = Vec::from_iter(answer.split_whitespace());
        let after = |key: &str, count: usize| {
            let values = words.iter().skip_while(|&&word| word != key).skip(1).take(count);
            Vec::from_iter(values.map(|it| sign * it.parse::<f32>().unwrap()))
        };
        // Black has 54 points, and White 27 and the komi. But with the move, White invades.
        let owners = after("ownership", 81);
        let counted = owners.iter().sum::<f32>() - 7.5;
        let lead = after("scoreLead", 1)[0];
        assert!((lead - counted).abs() < 6.0 && lead * sign > 2.0, "{answer}");
        assert!(sign * after("winrate", 1)[0] > 0.55, "{answer}");
        assert!(
            owners[36..54].iter().all(|&it| it > 0.0) && owners[54..].iter().all(|&it| it < 0.0)
        );
        assert!(answer.matches("info move").count() <= 2 && answer.contains("rootInfo visits 40"));
        assert_eq!(words[words.len() - 2], "play");
    }
}

#[test]
fn the_network_that_ships_knows_komi() {
    let project = Project::new();
    let value =
        |komi| project.run(&format!("eval --komi {komi}")).unwrap()["value"].as_f64().unwrap();
    let [fair, small] = [7.5, 0.5].map(value);
    assert!(fair.abs() < 0.25 && small > fair + 0.2, "{fair} and {small}");
}

#[test]
fn only_a_limit_that_was_set_cuts_a_search_short() {
    let visits = |first: &str, clock: &str| {
        let answer =
            answers(format!("play b {first}\n{clock}\nlz-genmove_analyze w 0")).pop().unwrap();
        let counts = answer.split(" visits ").skip(1).map(|it| it.split(' ').next().unwrap());
        counts.map(|it| it.parse::<u32>().unwrap()).sum::<u32>()
    };
    assert_eq!(visits("a1", "kgs-time_settings none\ntime_left w 0 0"), 39);
    assert_eq!(visits("j9", "time_settings 600 0 0\ntime_left w -1 0"), 0);
}

#[test]
fn in_byo_yomi_a_move_takes_most_of_a_period() {
    let project = Project::new();
    let mut engine = Gtp::start(&mut project.go("gtp --batch 1 --devices 1"));
    engine.ask("kgs-time_settings byoyomi 0 2 5").and(engine.ask("time_left b 2 5")).unwrap();
    let started = Instant::now();
    engine.ask("genmove b").unwrap();
    assert!(started.elapsed().as_secs_f64() > 1.0);
}

/// Each device's thread compiles at the same time as the others.
#[test]
#[ignore = "takes minutes"]
fn long_150_starts_in_a_row_succeed() {
    let project = Project::new();
    project.write("commands", "genmove b\nquit\n");
    for (start, devices) in (0..150).zip(["", "--devices=2", "--devices=4"].iter().cycle()) {
        let mut command = project.go(&format!("gtp --sims=10 {devices}"));
        command.env_remove("XLA_FLAGS").stdin(File::open(project.path("commands")).unwrap());
        let mut engine = Running(command.stdout(Stdio::piped()).spawn().unwrap());
        let status = wait_for("the engine to quit", || engine.0.try_wait().unwrap());
        assert!(status.success(), "start {start}: {status}");
        let answers = std::io::read_to_string(engine.0.stdout.take().unwrap()).unwrap();
        let words: Vec<_> = answers.split_whitespace().collect();
        assert!(matches!(words[..], ["=", _, "="]), "start {start}: {answers}");
    }
}
