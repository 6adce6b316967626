//! `keepfed audit` and `keepfed size`.

use serde_json::json;

use crate::support::{assert_fails, copy_folder};
use crate::{Project, number};

/// `tests/data/agent/v1.timings` has 40 steps of the demo's task with `staleness.bound = 1`.
#[test]
fn stored_timings_of_a_starved_run_name_the_bound() {
    let project = Project::new();
    copy_folder("tests/data/agent/v1.timings", &project.path("run"));
    let audit = project.keepfed("audit run").unwrap().remove(0);
    assert_eq!((&audit["bottleneck"], &audit["steps"]), (&json!("staleness bound"), &json!(40)));
    let environment = &audit["phases"][2];
    // The tool's delays have a median of 20 ms.
    assert!(
        environment["name"] == "environment"
            && (0.015..0.035).contains(&number(&environment["p50"]))
    );
    let [same, raised] =
        ["size run", "size run --bound 32"].map(|it| project.keepfed(it).unwrap().remove(0));
    assert!((number(&same["learner_busy"]) - number(&audit["learner_busy"])).abs() < 0.1);
    assert!(number(&raised["learner_busy"]) > 0.9);
    let crowded = project.keepfed("size run --actors 8 --cores 4").unwrap().remove(0);
    assert!(crowded["warnings"][0].as_str().unwrap().contains("oversubscribed"));
}

#[test]
fn groups_that_are_of_no_use_count_against_the_actors() {
    let project = Project::new();
    let summary = project
        .train("loss.preset=dapo batch.group_size=4 staleness.bound=0 data.held_out=")
        .unwrap();
    let (uniform, trained) =
        (number(&summary["dropped"]["uniform"]), number(&summary["trained_groups"]));
    let audit = keepfed::run::sizing::Audit::of(project.path("run")).unwrap();
    assert!((audit.timings.useful_share - trained / (trained + uniform)).abs() < 1e-6, "{summary}");
}

#[test]
fn prices_add_up_and_nonsense_is_refused() {
    let project = Project::new();
    let prices =
        "--accelerators 4 --accelerator-hour 32 --hosts-day 500 --storage-day 200 --days 40";
    let found = project.keepfed(&format!("size {prices} --games 29e6")).unwrap().remove(0);
    assert_eq!(
        found["cost"],
        json!({ "per_day": 3772.0, "per_run": 150880.0, "per_game": 150880.0 / 29e6 })
    );
    let timed =
        "--step-seconds 1 --episodes-per-step 10 --group-size 1 --actor-seconds 0.4 --self-play";
    let found = project.keepfed(&format!("size {prices} {timed}")).unwrap().remove(0);
    assert_eq!((number(&found["learner_busy"]), number(&found["needed"]["actors"])), (0.25, 4.0));
    assert_eq!(number(&found["cost"]["per_game"]), 150880.0 / (40.0 * 864_000.0));
    for (words, said) in [
        ("size", "--step-seconds"),
        ("size --step-seconds 0", "the step's seconds is 0"),
        ("size --step-seconds 1 --environment-seconds 5,2", "99th percentile"),
        ("size --step-seconds 1 --slots 2", "slots is 2"),
        ("size --hosts-day NaN", "NaN"),
        ("audit model", "model holds no run"),
    ] {
        assert_fails(project.keepfed(words), &[said]);
    }
}
