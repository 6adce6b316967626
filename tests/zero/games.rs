//! Games other than Go: `keepfed zero`, and a game of one's own.

use std::fs;
use std::path::Path;
use std::process::Command;

use keepfed::games::ConnectFour;
use keepfed::mcts::{Game, outcome_of};
use keepfed::model::Network;
use serde_json::Value;

use crate::Project;
use crate::support::{self, Server, Watched, assert_fails, copy_folder, json_lines, parse_lines};

const TINY: &str = "game=connect_four network.blocks=1 network.filters=16 search.simulations=8 \
                    replay.warm_up=100 learner.batch=16 workers.count=1 workers.games=8";
const SAMPLE: &str = "tests/data/zero/connect_four.run";

/// In how many of the solved positions the network at `net` throws the outcome away.
fn errors(project: &Project, flags: &str) -> usize {
    let positions = fs::canonicalize("tests/data/connect_four.jsonl").unwrap();
    let mut command = project.zero(&format!("move {flags}"));
    let found = json_lines(command.arg(&positions).env_remove("XLA_FLAGS")).unwrap();
    let solved = parse_lines(&fs::read_to_string(positions).unwrap());
    assert_eq!(found.len(), solved.len());
    let errs = |(found, solved): &(&Value, &Value)| {
        !solved["best"].as_array().unwrap().contains(&found["action"])
    };
    found.iter().zip(&solved).filter(errs).count()
}

#[test]
fn connect_four_trains_is_rated_resumes_and_is_reported() {
    let project = Project::new();
    let settings =
        format!("train {TINY} rating.every_steps=10 rating.games=4 rating.simulations=4");
    let run = |more: &str| json_lines(&mut project.zero(&format!("{settings} {more}")));
    run("stop.steps=20").unwrap();
    let summary = run("stop.steps=300 --resume").unwrap().remove(0);
    assert_eq!(summary["network"], "runs/connect_four/network.safetensors");
    assert!(summary["steps"] == 300 && summary["ratings"][0]["reference"] == 0, "{summary}");

    let files = support::files_below(&project.path("runs/connect_four/games"));
    let games =
        Vec::from_iter(files.iter().flat_map(|it| parse_lines(&fs::read_to_string(it).unwrap())));
    assert_eq!(summary["games"], games.len());
    for game in &games {
        let moves: Vec<usize> = serde_json::from_value(game["moves"].clone()).unwrap();
        let mut state = ConnectFour::default();
        let for_last = moves.iter().map(|&column| outcome_of(&mut state, column)).last();
        let for_first = for_last.flatten().unwrap() * if moves.len() % 2 == 1 { 1.0 } else { -1.0 };
        assert!(game["result"] == for_first && state.outcome().is_some(), "{game}");
    }
    assert_eq!(summary["black_wins"], games.iter().filter(|it| it["result"] == 1.0).count());

    let page = project.path("page.html");
    keepfed::run::report(&project.path("runs/connect_four"), &page).unwrap();
    assert!(fs::read_to_string(page).unwrap().contains("first player"));
    assert_fails(run("--resume game=go run_dir=runs/connect_four"), &["game was \"connect_four\""]);
}

#[test]
#[ignore = "needs a server"]
fn outside_another_host_plays_all_of_connect_four() {
    let project = Project::new();
    let server = Server::start("");
    let _host = Watched::start(&mut support::actor(&server.url(), &project.path("")));
    let remote = format!("remote.url={} workers.count=0", server.url());
    let summary = json_lines(&mut project.zero(&format!("train {TINY} {remote} stop.steps=30")));
    let summary = summary.unwrap().remove(0);
    assert!(summary["steps"] == 30 && summary["games"].as_u64() > Some(3), "{summary}");
}

#[test]
fn a_stored_run_of_another_game_resumes_and_plays() {
    let project = Project::new();
    copy_folder(SAMPLE, &project.path("run"));
    project.write("positions", "{\"moves\": [0, 6, 0, 6, 0, 5]}\n\n{\"moves\": [0, 6, 0, 6, 0]}\n");
    let found = json_lines(&mut project.zero("move --net run --sims 50 positions")).unwrap();
    assert!(found.iter().all(|it| it["action"] == 0) && found[0]["value"] == 1.0, "{found:?}");
    let summary = json_lines(&mut project.zero("train --resume run_dir=run stop.steps=4"));
    assert_eq!(summary.unwrap()[0]["steps"], 4);

    for (line, cause) in [
        (r#"{"moves": [0, 7]}"#, "move 2: action 7 is not legal"),
        (r#"{"moves": [0, 0, 0, 0, 0, 0, 0]}"#, "move 7: action 0 is not legal"),
        (r#"{"moves": [0, 1, 0, 1, 0, 1, 0]}"#, "the game is over"),
        (r#"{"moves": "44"}"#, "no list of actions"),
        (r#"{"columns": []}"#, "`moves`"),
    ] {
        project.write("bad", line);
        assert_fails(
            json_lines(&mut project.zero("move --net run --batch 1 bad")),
            &["line 1", cause],
        );
    }
}

#[test]
fn a_network_of_another_game_is_refused_by_name() {
    let project = Project::new();
    copy_folder(SAMPLE, &project.path("four"));
    Network::shipped().save(project.path("go.safetensors")).unwrap();
    for command in
        ["gtp --net four", "eval --net four", "export four examples.pb", "train start.network=four"]
    {
        assert_fails(project.run(command), &["plays connect_four, not go"]);
    }
    for command in
        ["play --net go.safetensors", "train game=connect_four start.network=go.safetensors"]
    {
        assert_fails(json_lines(&mut project.zero(command)), &["plays go, not connect_four"]);
    }
    assert_fails(json_lines(&mut project.zero("train game=chess")), &["\"chess\"", "connect_four"]);
    let supervised = json_lines(&mut project.zero("train game=connect_four start.examples=."));
    assert_fails(supervised, &["only for Go"]);
}

#[test]
fn a_person_plays_in_the_terminal_and_takes_a_move_back() {
    let project = Project::new();
    copy_folder(SAMPLE, &project.path("runs/connect_four"));
    let columns = (0..7).map(|column| format!("{column}\n").repeat(7));
    project.write("typed", format!("9\nleft\n3\nundo\n{}", columns.collect::<String>()));
    let mut command = project.zero("play --sims 200 --devices 1");
    let output = command.stdin(fs::File::open(project.path("typed")).unwrap()).output().unwrap();
    let [printed, said] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(
        said.contains("\"9\" is no column") && said.contains("\"left\" is no column"),
        "{said}"
    );
    assert_eq!(printed.matches(&ConnectFour::default().to_string()).count(), 2, "{printed}");
    assert!(output.status.success() && printed.ends_with("keepfed wins.\n"), "{printed}");
}

#[test]
fn the_kalah_example_learns_a_game_with_extra_turns() {
    let project = Project::new();
    let program = Path::new(env!("CARGO_BIN_EXE_keepfed")).with_file_name("examples/kalah");
    let mut command = Command::new(program);
    command.arg("1500").current_dir(project.path("")).env_remove("XLA_FLAGS");
    let output = command.output().expect("`cargo test` builds it");
    let printed = String::from_utf8(output.stdout).unwrap();
    let wins: Option<usize> = printed.split(' ').nth(1).and_then(|it| it.parse().ok());
    // Three quarters of 70. A network that has learnt nothing wins under half.
    assert!(wins >= Some(53), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    let refusal = json_lines(&mut project.zero("move --net runs/kalah -"));
    assert_fails(refusal, &["plays kalah, whose rules are not built in"]);
}

/// The steps are those of the default twenty minutes on two cores, so a busy machine only takes longer.
#[test]
#[ignore = "trains for twenty minutes or more"]
fn long_connect_four_errs_in_few_solved_positions() {
    let project = Project::new();
    let mut train = project.zero("train game=connect_four stop.minutes=0 stop.steps=39000");
    json_lines(train.env_remove("XLA_FLAGS")).unwrap();
    let found = errors(&project, "--net runs/connect_four");
    println!("{found} errors");
    assert!(found <= 20);
}
