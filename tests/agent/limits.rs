//! What every run has, whatever its recipe: a limit of time, and a clock that outlasts a resume.

use crate::support::assert_fails;
use crate::{Project, number};

#[test]
fn minutes_count_over_all_resumes_and_drive_the_decay() {
    let project = Project::new();
    let settings = "stop.steps=0 data.held_out= optimizer.decay=linear loss.entropy_bonus=0.01";
    let first = project.train(&format!("{settings} stop.minutes=0.03")).unwrap();
    assert_eq!(first["stop"], "limit");
    assert!(number(&first["seconds"]) >= 1.8, "{first}");
    let steps = project.steps();
    let last = steps.last().unwrap();
    assert_eq!(last["step"], first["steps"]);
    assert!(number(&last["done"]) > number(&steps[0]["done"]));
    assert_eq!(steps[0]["learning_rate"], 0.01);
    assert!((1e-300..0.01).contains(&number(&last["learning_rate"])), "{last}");

    assert_eq!(project.train("--resume").unwrap()["steps"], first["steps"], "its time is up");
    let second =
        project.train("--resume stop.minutes=0 stop.steps=100000 stop.epochs=0 stop.reward=1e-9");
    assert!(number(&second.unwrap()["seconds"]) > number(&first["seconds"]));
    let resumed = &project.steps()[steps.len()];
    assert_eq!(resumed["restart"], 2);
    assert!(number(&resumed["seconds"]) > number(&first["seconds"]), "{resumed}");
}

#[test]
fn a_run_whose_time_is_up_before_its_first_step_says_so() {
    assert_fails(Project::new().train("stop.minutes=1e-9"), &["stop.minutes ran out"]);
}

#[test]
fn the_rate_drops_and_fades_as_in_self_play() {
    let project = Project::new();
    let settings = "optimizer.drops=2 optimizer.decay_share=0.5 loss.entropy_bonus=0.01";
    project.train(&format!("data.held_out= {settings}")).unwrap();
    let rates = project.steps().into_iter().map(|step| number(&step["learning_rate"]));
    for (rate, expected) in rates.zip([0.01, 0.01, 0.001, 0.000525]) {
        assert!((rate - expected).abs() < 1e-12, "{rate} is not {expected}");
    }
}
