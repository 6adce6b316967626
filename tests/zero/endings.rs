//! The end of a game under people's rules, through GTP.

use keepfed::go::sgf;
use serde_json::Value;

use crate::Project;
use crate::gtp::{answers, check};
use crate::networks::leela_weights;
use crate::support::{Gtp, parse_lines};

/// The answers to `commands` once `record` is loaded. The rules are Chinese unless it names others.
fn after(record: &str, commands: &str) -> Vec<String> {
    let project = Project::new();
    project.write("game.sgf", record);
    answers(format!(
        "kgs-rules chinese\nloadsgf {}\n{commands}",
        project.path("game.sgf").display()
    ))
    .split_off(2)
}

fn endings() -> Vec<Value> {
    parse_lines(&std::fs::read_to_string("tests/data/go_endings.jsonl").unwrap())
}

#[test]
fn dead_stones_come_off_before_the_count() {
    let invaded = "(;SZ[9]KM[7.5]AB[fa:fi]AW[ga:gi][ai];B[];W[])";
    let commands = "final_score\nfinal_status_list dead\nkata-set-rules tromp-taylor\nfinal_score";
    assert_eq!(after(invaded, commands), ["= B+19.5", "= A1", "=", "= W+26.5"]);
    let walls = "(;SZ[9]KM[6.5]RU[Japanese]AB[ea:ei][be:de]AW[fa:fi];B[];W[])";
    assert_eq!(
        after(walls, "final_score\nkgs-rules chinese\nfinal_score"),
        ["= W+0.5", "=", "= B+2.5"]
    );
}

#[test]
fn the_network_that_ships_counts_finished_games_and_plays_on_in_few() {
    let mut winners = 0;
    let mut scores = 0;
    let mut passes = 0;
    for ending in endings() {
        let expected = format!("= {}", ending["score"].as_str().unwrap());
        let found =
            after(ending["sgf"].as_str().unwrap(), "final_score\nundo\ngenmove b\ngenmove w");
        winners += usize::from(found[0][..3] == expected[..3]);
        scores += usize::from(found[0] == expected);
        passes += usize::from(found[2..].iter().all(|it| it == "= pass" || it == "= resign"));
    }
    assert!(
        winners >= 39 && scores >= 36 && passes >= 34,
        "{winners}, {scores} and {passes} of 40"
    );
}

#[test]
fn a_lost_game_is_not_played_on_and_a_clean_up_captures() {
    let lost = "(;SZ[9]KM[7.5]AB[ca:ci][da:di][ea:ed][ab][bb][ad][bd]\
                AW[fa:fi][ee:ei][ga:gi][hb][ib][hd][id][hf][if][hh][ih];W[])";
    let found = after(lost, "genmove b\nfinal_score");
    assert!(["= pass", "= resign"].contains(&&*found[0]) && found[1] == "= W+8.5", "{found:?}");
    // The lag of the moves that might be left is more than the clock has.
    let project = Project::new();
    project.write("lost.sgf", lost);
    let mut engine =
        Gtp::start(&mut project.go("gtp --devices 1 --batch 1 --lag-seconds 30 --resign -1"));
    for command in ["loadsgf lost.sgf", "kgs-time_settings absolute 600"] {
        engine.ask(command).unwrap();
    }
    assert_eq!(engine.ask("genmove b").unwrap(), ["pass"]);

    let disputed = "(;SZ[9]KM[0.5]AB[fa:fi][bg:bi][ag]AW[ga:gi][ai];B[];W[])";
    assert_eq!(after(disputed, "genmove b"), ["= pass"]);
    let turns = "kgs-genmove_cleanup b\nplay w pass\n".repeat(3);
    let found = after(disputed, &format!("{turns}kata-set-rules tromp-taylor\nfinal_score"));
    assert_eq!(
        [&found[0], &found[2], &found[4], &found[7]],
        ["= A2", "= pass", "= pass", "= B+26.5"]
    );
}

#[test]
fn a_clean_up_connects_before_it_approaches() {
    let corner = "(;SZ[9]KM[0.5]AB[fa:fi][ag:eg][eh][di]AW[ga:gi][ah:dh][bi];B[];W[])";
    assert_eq!(after(corner, "kgs-genmove_cleanup b"), ["= E1"]);
}

#[test]
fn a_large_handicap_is_no_territory_and_a_records_rules_end_with_its_game() {
    let found = after(
        "(;SZ[9]RU[Japanese])",
        "clear_board\nkata-get-rules\nkomi 0.5\nfixed_handicap 5\nplay w c5\ngenmove b",
    );
    assert!(found[1].contains("AREA") && found[5] != "= pass", "{found:?}");
}

#[test]
fn a_game_that_has_hardly_begun_is_not_passed_away() {
    for opening in ["play b e5\nplay w pass\ngenmove b", "fixed_handicap 2\nplay b pass\ngenmove w"]
    {
        assert_ne!(after("(;SZ[9]KM[0.5])", opening)[2], "= pass", "{opening}");
    }
}

#[test]
fn white_gives_up_a_handicap_game_only_when_it_is_played_out() {
    let early = after("(;SZ[9]KM[-70])", "fixed_handicap 9\ngenmove w");
    assert!(early[1].starts_with("= ") && early[1] != "= resign", "{early:?}");
    let late = "(;SZ[9]KM[-70]HA[2]AB[aa:gi]AW[ha:hi];AE[aa][cc][ee][cg]PL[W])";
    assert_eq!(after(late, "genmove w"), ["= resign"]);
}

#[test]
fn rules_are_named_or_described_and_outlast_a_game() {
    check(
        r#"kgs-rules JAPANESE -> =
         clear_board -> =
         kata-get-rules -> = {"friendlyPassOk":false,"hasButton":false,"ko":"POSITIONAL","scoring":"TERRITORY","suicide":false,"tax":"SEKI","whiteHandicapBonus":"0"}
         kata-set-rules ing -> ? unknown rules "ing": there are chinese, japanese and tromp-taylor
         kata-set-rules {"ko": "SIMPLE"} -> ? the rules need a scoring, AREA or TERRITORY
         kata-set-rules {"scoring": "AREA"} -> =
         komi 0.5 -> =
         fixed_handicap 9 -> = C3 E3 G3 C5 E5 G5 C7 E7 G7
         final_score -> = B+71.5"#,
    );
}

#[test]
fn a_network_without_ownership_plays_the_game_out_to_find_dead_stones() {
    let project = Project::new();
    project.write("weights.txt", leela_weights(1, 16));
    // Each side fills its half but for a few eyes, and White has a stone in one of Black's.
    let record = "(;SZ[19]KM[0.5]AB[aa:js]AW[ka:ss];AE[aa:ac][cc][ee][pp][rr];AW[ab];B[];W[])";
    assert!(sgf::parse(record.as_bytes()).unwrap()[0].is_ok());
    project.write("game.sgf", record);
    let mut engine = Gtp::start(&mut project.go("gtp --net weights.txt --devices 1 --sims 4"));
    engine.ask("loadsgf game.sgf").unwrap();
    assert_eq!(engine.ask("final_status_list dead").unwrap(), ["A18"]);
    assert_eq!(engine.ask("final_score").unwrap(), ["B+18.5"]);
    assert_eq!(engine.ask("genmove b").unwrap(), ["pass"]);
    assert_eq!(engine.ask("kata-analyze ownership true"), None);
}
