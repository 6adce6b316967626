use super::*;

const TIMEOUT: Duration = Duration::from_secs(10);

fn member(group: u64, member: u32) -> Trajectory {
    Trajectory { group, member, ..Trajectory::default() }
}

fn members(group: &Group) -> Vec<u32> {
    group.episodes.iter().map(|episode| episode.member).collect()
}

#[test]
fn a_group_comes_out_whole_and_in_order() {
    let mut assembly = Assembly::new(TIMEOUT);
    let now = Instant::now();
    assembly.open(Purpose::Train(5), 0, 3, now);
    for number in [2, 0] {
        assert_eq!(assembly.purpose(&member(0, number)), Some(Purpose::Train(5)));
        assert!(assembly.add(member(0, number), now).is_none());
    }
    for stranger in [member(0, 2), member(0, 3), member(1, 0)] {
        assert!(assembly.purpose(&stranger).is_none());
    }
    let group = assembly.add(member(0, 1), now).unwrap();
    assert_eq!((group.purpose, members(&group)), (Purpose::Train(5), vec![0, 1, 2]));
    assert!(assembly.is_empty() && assembly.load(0) == 0);
}

#[test]
fn a_group_whose_actor_falls_silent_is_settled_by_its_deadline() {
    let mut assembly = Assembly::new(TIMEOUT);
    let start = Instant::now();
    for actor in 0..4 {
        assembly.open(Purpose::Train(actor as u64), actor, 3, start);
    }
    // Actor 1 stops inside its group, and actor 3 before it.
    for (group, count) in [(0, 3), (1, 2), (2, 3)] {
        for number in 0..count {
            assembly.add(member(group, number), start);
        }
    }
    assert!(assembly.overdue(start + TIMEOUT / 2).is_none());
    let (partial, is_silent) = assembly.overdue(start + TIMEOUT).unwrap();
    assert_eq!((partial.actor, members(&partial), is_silent), (1, vec![0, 1], false));
    let (empty, is_silent) = assembly.overdue(start + TIMEOUT).unwrap();
    assert_eq!((empty.actor, members(&empty), is_silent), (3, vec![], true));
    assert!(assembly.is_empty());
    assert!(assembly.purpose(&member(1, 2)).is_none(), "a group is settled once");
}

#[test]
fn a_death_settles_only_that_actors_groups() {
    let mut assembly = Assembly::new(TIMEOUT);
    let now = Instant::now();
    for (prompt, actor) in [(0, 0), (1, 1), (2, 0)] {
        assembly.open(Purpose::Train(prompt), actor, 2, now);
    }
    let purposes: Vec<_> = assembly.abandon(0).iter().map(|group| group.purpose).collect();
    assert_eq!(purposes, [Purpose::Train(0), Purpose::Train(2)]);
    assert_eq!((assembly.load(0), assembly.load(1)), (0, 2));
}

#[test]
fn after_damage_only_the_group_that_stays_open_is_given_up() {
    let mut assembly = Assembly::new(TIMEOUT);
    let start = Instant::now();
    for (prompt, actor) in [(0, 0), (1, 0), (2, 1)] {
        assembly.open(Purpose::Train(prompt), actor, 1, start);
    }
    assembly.doubt(0, start);
    assert!(assembly.incomplete(start).is_none());
    assert!(assembly.add(member(0, 0), start).is_some());
    assert_eq!(assembly.incomplete(start + LEAST_DOUBT).unwrap().purpose, Purpose::Train(1));
    assert!(assembly.incomplete(start + 9 * LEAST_DOUBT).is_none());
}
