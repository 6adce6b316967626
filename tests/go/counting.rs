//! Counting by people's rules, and what a record says of them.

use keepfed::go::sgf::{self, Outcome, Record};
use keepfed::go::{Color, Game, Rules};

fn record(text: &str) -> Record {
    sgf::parse(text.as_bytes()).unwrap().remove(0).unwrap()
}

fn end_of(text: &str) -> Game {
    record(text).replay(usize::MAX, 0.0, |_, _| {}).unwrap()
}

fn points(game: &Game, names: &str) -> Vec<usize> {
    names.split_whitespace().map(|name| game.position().parse_move(name).unwrap()).collect()
}

/// Each word is a colour's letter and a move.
fn play(game: &mut Game, moves: &str) -> keepfed::Result<()> {
    moves.split_whitespace().try_for_each(|word| {
        let color = if word.starts_with('b') { Color::Black } else { Color::White };
        game.play_as(color, points(game, &word[1..])[0])
    })
}

#[test]
#[cfg(feature = "pjrt")]
fn with_their_dead_stones_the_endings_get_gnu_gos_scores() {
    let text = std::fs::read_to_string("tests/data/go_endings.jsonl").unwrap();
    for ending in crate::support::parse_lines(&text) {
        let game = end_of(ending["sgf"].as_str().unwrap());
        let names = ending["dead"].as_array().unwrap().iter();
        let dead = Vec::from_iter(names.flat_map(|it| points(&game, it.as_str().unwrap())));
        assert_eq!(
            Outcome::Score(game.count(&dead).score).to_string(),
            ending["score"],
            "{ending}"
        );
    }
}

#[test]
fn territory_is_not_area_and_eyes_in_a_seki_are_nobodys() {
    let walls = end_of("(;SZ[9]KM[6.5]RU[Japanese]AB[ea:ei][be:de]AW[fa:fi];B[];W[])");
    assert_eq!(Outcome::of(&walls).to_string(), "W+0.5");
    // In the corner each side has an eye, and they share C1. White's eye is at E1, Black's at A1.
    let seki =
        "AB[ah][bh][bi][ch][fg][gg:gi][dg][eg][ga:gf]AW[ag][bg][cg][cf:ff][dh:fh][di][fi][fa:fe])";
    let japanese = end_of(&format!("(;SZ[9]RU[Japanese]{seki}"));
    let count = japanese.count(&[]);
    assert_eq!(count.seki, points(&japanese, "B1 D1 F1 A2 B2 C2 D2 E2 F2"));
    // Black has the two right columns, and White the 27 points at the top left.
    assert_eq!(count.score, 18.0 - 27.0);
    assert_eq!(end_of(&format!("(;SZ[9]RU[Chinese]{seki}")).score(), (18 + 17 - 27 - 18) as f32);
}

#[test]
fn white_gets_a_point_for_each_handicap_stone_under_chinese_rules() {
    let score = |mut game: Game, rules| {
        game.set_rules(rules);
        game.score()
    };
    let fixed = Game::with_handicap(9, 0.5, 3).unwrap();
    let mut as_moves = Game::new(9, 0.5).unwrap();
    play(&mut as_moves, "bC3 bC7 bG7").unwrap();
    for game in [fixed, as_moves.clone(), end_of("(;SZ[9]KM[0.5]HA[3]AB[cc][cg][gc])")] {
        let scores =
            [Rules::TrompTaylor, Rules::Chinese, Rules::Japanese].map(|it| score(game.clone(), it));
        assert_eq!(scores, [80.5, 77.5, 77.5]);
    }
    assert_eq!(end_of("(;SZ[9]HA[2];B[cc];W[];B[gg];W[];B[ee])").handicap(), 2);
    play(&mut as_moves, "wG3").unwrap();
    assert_eq!(as_moves.handicap(), 3);
    play(&mut as_moves, "wG4").unwrap();
    assert_eq!(as_moves.handicap(), 0, "a position that is being set up");
}

#[test]
fn under_peoples_rules_only_the_simple_ko_stops_a_move() {
    for rules in [Rules::TrompTaylor, Rules::Chinese, Rules::Japanese] {
        let mut game = Game::new(9, 7.5).unwrap();
        game.set_rules(rules);
        let mut ko = game.clone();
        play(&mut game, "bB1 bA2 wB2 wC2 wD1 wpass bC1 wA1").unwrap();
        assert!(!game.legal_moves().contains(&1));
        assert_eq!(play(&mut game, "bB1").is_ok(), rules != Rules::TrompTaylor);
        play(&mut ko, "bB1 wC1 bA2 wB2 bpass wA1").unwrap();
        assert!(play(&mut ko, "bB1").is_err());
    }
}

#[test]
fn a_record_has_rules_a_handicap_and_a_turn() {
    assert_eq!(record("(;AP[GNU Go:3.8]AP[foxwq]KM[50])").komi, Some(0.5));
    assert_eq!(record("(;AP[foxwq]KM[-50])").komi, Some(-0.5));
    for (name, rules) in
        [("japanese", Some(Rules::Japanese)), ("CN", Some(Rules::Chinese)), ("Ing", None)]
    {
        assert_eq!(record(&format!("(;RU[{name}])")).rules, rules);
    }
    assert!(record("(;HA[2];W[cc])").lacks_handicap_stones());
    assert!(!record("(;HA[2];B[cc];B[dd];W[ee])").lacks_handicap_stones());
    for (text, to_move) in [
        ("(;PL[W])", Color::White),
        ("(;HA[2]RU[Japanese]AB[aa][bb])", Color::White),
        ("(;HA[2]AB[aa][bb]PL[B])", Color::Black),
        ("(;B[aa];PL[B])", Color::Black),
        ("(;PL[W];W[aa])", Color::Black),
        ("(;B[aa];W[bb];AE[aa]PL[W])", Color::White),
    ] {
        assert_eq!(end_of(text).to_move(), to_move, "{text}");
        assert_eq!(record(&record(text).to_string()), record(text));
    }
}
