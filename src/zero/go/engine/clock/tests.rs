use super::*;
use crate::go::Game;
use crate::random::Random;

fn control(main_seconds: f64, period_seconds: f64, stones: u32) -> TimeControl {
    TimeControl { main_seconds, period_seconds, stones, counts_periods: false }
}

fn after(moves: usize) -> Position {
    let mut game = Game::new(19, 7.5).unwrap();
    let mut random = Random::new(1);
    for _ in 0..moves {
        let legal = game.legal_moves();
        game.play(legal[random.below(legal.len() - 1)]).unwrap();
    }
    *game.position()
}

fn edges(visits: [u32; 2]) -> [Edge; 2] {
    visits.map(|visits| Edge { is_proven: false, action: 0, prior: 0.5, visits, value: Some(0.0) })
}

#[test]
fn japanese_byo_yomi_counts_periods_and_uses_most_of_one() {
    let mut clock = Clock::new(TimeControl { counts_periods: true, ..control(0.0, 30.0, 1) });
    clock.set(30.0, 5);
    let budget = clock.budget(&after(0), Instant::now(), 0.1);
    assert!(budget.allows_at(25.0, &edges([1000, 1]), 10.0, u32::MAX));
    assert!(!budget.allows_at(29.0, &edges([500, 500]), 10.0, u32::MAX));

    let mut canadian = Clock::new(control(0.0, 30.0, 5));
    canadian.set(30.0, 5);
    assert!((5.0..6.0).contains(&canadian.budget(&after(0), Instant::now(), 0.1).most_seconds));
}

#[test]
fn the_middle_game_gets_the_most() {
    let share = |moves| {
        Clock::new(control(600.0, 0.0, 0)).budget(&after(moves), Instant::now(), 0.1).share_seconds
    };
    let [opening, middle, end] = [2, 120, 300].map(share);
    assert!(middle > 4.0 * opening && middle > 2.0 * end, "{opening} {middle} {end}");
}

#[test]
fn there_is_time_to_end_a_game_when_the_lag_would_take_all_that_is_left() {
    let budget =
        |seconds| Clock::new(control(seconds, 0.0, 0)).budget(&after(200), Instant::now(), 2.0);
    let second = Duration::from_secs(1);
    assert!(!budget(45.0).affords(second / 100) && budget(45.0).for_ending().affords(second));
    assert!(!budget(5.0).for_ending().affords(second));
}

#[test]
fn a_search_stops_when_it_is_settled_and_goes_on_when_not() {
    let budget = Budget {
        started: Instant::now(),
        share_seconds: 10.0,
        most_seconds: 25.0,
        ending_seconds: 0.0,
        is_fixed: false,
    };
    let allows = |seconds, visits| budget.allows_at(seconds, &edges(visits), 100.0, u32::MAX);
    assert!(allows(6.0, [400, 200]), "400 more simulations can close a gap of 200");
    assert!(!allows(8.0, [550, 250]), "200 more cannot close one of 300");
    assert!(!allows(3.0, [290, 10]), "the move is forced");
    assert!(allows(15.0, [800, 700]) && !allows(25.0, [1250, 1250]), "it is unsettled");
    assert!(!budget.allows_at(0.0, &edges([0, 0])[..1], 100.0, u32::MAX), "there is one move");
}

#[test]
fn a_player_that_takes_all_it_may_never_runs_out() {
    let boards: Vec<_> = (0..361).map(|turn| after((2 * turn).min(300))).step_by(19).collect();
    for control in [
        control(60.0, 0.0, 0),
        control(3.0, 0.0, 0),
        control(20.0, 5.0, 1),
        control(10.0, 30.0, 25),
        control(0.0, 1.0, 1),
    ] {
        // The referee's own account.
        let mut main = control.main_seconds;
        let mut period = control.period_seconds;
        let mut stones = 0;
        let mut clock = Clock::new(control);
        for turn in 0..361 {
            let seconds =
                clock.budget(&boards[turn / 19], Instant::now(), 0.1).most_seconds + 0.005;
            clock.spend(seconds, 1);
            let over = (seconds - main).max(0.0);
            main = (main - seconds).max(0.0);
            period -= over;
            assert!(over == 0.0 || period > 0.0, "{control:?} at turn {turn}");
            stones += u32::from(over > 0.0);
            if stones == control.stones {
                period = control.period_seconds;
                stones = 0;
            }
        }
    }
}
