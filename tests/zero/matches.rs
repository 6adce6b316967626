//! `keepfed go match`.

use std::fs;

use keepfed::go::sgf;
use keepfed::zero::Elo;
use serde_json::{Value, json};

use crate::Project;
use crate::support::assert_fails;

/// A match against a script that logs what it is asked, and runs `on_genmove`.
fn against(project: &Project, on_genmove: &str, flags: &str) -> Result<Value, String> {
    let script = format!(
        r#"echo a banner; while read -r line; do echo "$line" >>asked; case $line in
        name) printf '= a]b\\\r\n\r\n' ;; version) printf '? none\n\n' ;;
        genmove*) {on_genmove} ;; *) printf '=\n\n' ;; esac; done"#
    );
    project.write("an opponent.sh", script);
    project.run(&format!(
        "match --sims 4 --devices 1 --batch 1 --opponent \"sh 'an opponent.sh'\" {flags}"
    ))
}

#[test]
fn a_resignation_ends_the_game_and_colours_alternate() {
    let project = Project::new();
    let score = against(&project, r"printf '= RESIGN\n\n'", "--games 2").unwrap();
    assert_eq!(
        (&score["games"], &score["wins"], &score["elo"]["high"]),
        (&json!(2), &json!(2), &Value::Null)
    );
    let path = project.path(score["sgf"].as_str().unwrap());
    let games: Vec<_> = sgf::read(&path).unwrap().into_iter().map(Result::unwrap).collect();
    assert_eq!(
        [&games[0].players, &games[1].players],
        [&["keepfed", "a]b\\"], &["a]b\\", "keepfed"]]
    );
    assert!(fs::read_to_string(path).unwrap().contains("RE[B+R]\n;B["));
    assert_eq!(games[1].outcome.unwrap().to_string(), "W+R");
    let (start, first) =
        ("boardsize 9\nclear_board\nkomi 7.5", games[0].end.move_name(games[0].moves[0].1));
    let expected =
        format!("name\nversion\n{start}\nplay B {first}\ngenmove W\n{start}\ngenmove B\nquit\n");
    assert_eq!(fs::read_to_string(project.path("asked")).unwrap(), expected);
}

#[test]
fn an_opponent_that_fails_is_named() {
    let project = Project::new();
    assert_eq!(against(&project, r"printf '= A1\n\n'", "--games 1").unwrap()["forfeits"], 1);
    assert_fails(
        against(&project, "exit", "--games 1"),
        &["game 1", "ended before it answered `genmove W`"],
    );
    assert_fails(against(&project, ":", "--games 1 --timeout-seconds 2"), &["no answer to"]);
    assert_fails(against(&project, r"printf '= Z99\n\n'", "--games 1"), &["\"Z99\" is no move"]);
    assert_fails(against(&project, ":", "--games 1 --size 19"), &["plays 9x9, not 19x19", "--net"]);
    assert_fails(
        project.run("match --games 1 --batch 1 --opponent ./missing"),
        &["--opponent: ./missing"],
    );
}

#[test]
fn elo_has_wilsons_interval() {
    // Wilson's interval for 75 of 100 is 0.6570 to 0.8245.
    let Elo { difference, low, high, .. } = Elo::of(75.0, 100);
    assert_eq!([difference, low.unwrap(), high.unwrap()].map(f64::round), [191.0, 113.0, 269.0]);
    assert_eq!((Elo::of(0.0, 10).low, Elo::of(0.0, 10).difference.round()), (None, -512.0));
    assert_eq!(Elo::of(1.0, 1).difference.round(), 191.0);
}

#[test]
#[ignore = "needs GNU Go"]
fn outside_gnu_go_plays_whole_games_and_reads_their_records() {
    let project = Project::new();
    let opponent =
        "gnugo --mode gtp --level 1 --chinese-rules --positional-superko --capture-all-dead";
    let score = project
        .run(&format!("match --opponent '{opponent}' --games 2 --sims 50 --resign -1 --sgf a.sgf"))
        .unwrap();
    assert_eq!((&score["games"], &score["forfeits"]), (&json!(2), &json!(0)));
    let end = sgf::read(project.path("a.sgf")).unwrap().remove(0).unwrap().end;
    let mut gnugo = crate::support::Gtp::start(&mut crate::support::game("gnugo --mode gtp"));
    gnugo.ask(&format!("loadsgf {}", project.path("a.sgf").display())).unwrap();
    let black = gnugo.ask("list_stones black").unwrap();
    assert_eq!(black.len(), end.count(keepfed::go::Color::Black));
    assert!(
        black
            .iter()
            .all(|it| end.stone(end.parse_move(it).unwrap()) == Some(keepfed::go::Color::Black))
    );
}
