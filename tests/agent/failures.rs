//! Signals to the learner and to its actors.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use crate::support::{self, parent, signal, wait_for};
use crate::{Project, number};

/// A run that goes on until it is stopped, and that ends with the test.
struct Running<'a> {
    project: &'a Project,
    learner: support::Running,
}

impl<'a> Running<'a> {
    fn start(project: &'a Project, settings: &str) -> Self {
        let mut command = project.command(&format!("task=lookup stop.steps=1000000 {settings}"));
        command.stdout(Stdio::null()).stderr(fs::File::create(project.path("said")).unwrap());
        let mut running = Self { project, learner: support::Running(command.spawn().unwrap()) };
        running.wait_for_steps(3);
        running
    }

    fn wait_for_steps(&mut self, more: usize) {
        let goal = self.project.steps().len() + more;
        wait_for("steps", || {
            assert!(self.learner.0.try_wait().unwrap().is_none(), "{}", self.said());
            (self.project.steps().len() >= goal).then_some(())
        });
    }

    fn actors(&self) -> Vec<u32> {
        self.learner.children()
    }

    fn exit_code(&mut self) -> Option<i32> {
        wait_for("the learner's end", || self.learner.0.try_wait().unwrap()).code()
    }

    fn said(&self) -> String {
        fs::read_to_string(self.project.path("said")).unwrap()
    }
}

#[test]
fn ctrl_c_saves_and_leaves_no_actor() {
    let project = Project::new();
    let mut run = Running::start(&project, "actors.count=2");
    let actors = run.actors();
    signal("INT", run.learner.0.id());
    assert_eq!((run.exit_code(), actors.len()), (Some(130), 2), "{}", run.said());
    assert!(actors.iter().all(|&actor| parent(actor).is_none()));
    assert_eq!(project.checkpoints(), [format!("step-{:08}", project.steps().len())]);
}

#[test]
fn a_killed_learner_leaves_no_actor_and_no_shared_memory_and_resumes() {
    let project = Project::new();
    let mut run = Running::start(&project, "actors.count=2 checkpoint.every_seconds=0");
    wait_for("a checkpoint", || run.said().contains("saved").then_some(()));
    assert!(project.train("--resume").unwrap_err().contains("another run is using"));
    let (actors, maps) =
        (run.actors(), fs::read_to_string(format!("/proc/{}/maps", run.learner.0.id())));
    let maps = maps.unwrap();
    let shared: Vec<_> = maps.lines().filter(|line| line.contains(" rw-s ")).collect();
    // A file with no name is freed with its last user.
    assert!(
        !shared.is_empty() && shared.iter().all(|line| line.ends_with("(deleted)")),
        "{shared:?}"
    );
    signal("KILL", run.learner.0.id());
    assert_eq!((run.exit_code(), actors.len()), (None, 2));
    wait_for("the actors' end", || actors.iter().all(|&it| parent(it).is_none()).then_some(()));

    let steps = project.steps().len() + 5;
    let summary = project.train(&format!("--resume task=lookup stop.steps={steps}")).unwrap();
    assert_eq!(summary["trained_groups"], 2 * steps);
}

#[test]
fn training_goes_on_when_one_of_four_actors_dies_or_hangs() {
    let project = Project::new();
    let patient = "actors.count=4 staleness.late=wait staleness.admit=all staleness.bound=8";
    let mut run = Running::start(&project, patient);
    let actors = run.actors();
    signal("KILL", actors[0]);
    signal("STOP", actors[1]);
    wait_for("both warnings", || {
        let said = run.said();
        (said.contains("SIGKILL") && said.contains("had stopped it")).then_some(())
    });
    wait_for("new actors", || (run.actors().len() == 4).then_some(()));
    run.wait_for_steps(5);
    assert!(run.actors().iter().all(|actor| !actors[..2].contains(actor)));
    let last = project.steps().pop().unwrap();
    assert!(number(&last["replayed"]["lost"]) >= 1.0 && last["dropped"] == json!({}), "{last}");
}

#[test]
fn every_prompt_is_trained_on_through_slow_tools_a_death_and_a_pause() {
    let project = Project::new();
    let settings = "stop.steps=0 stop.epochs=40 actors.count=2 actors.group_timeout_seconds=3 \
        batch.groups=4 batch.group_size=8 staleness.bound=4 lookup.median_ms=10";
    let mut run = Running::start(&project, settings);
    signal("KILL", run.actors()[0]);
    run.wait_for_steps(3);
    let job = [run.actors(), vec![run.learner.0.id()]].concat();
    job.iter().rev().for_each(|&process| signal("STOP", process));
    std::thread::sleep(Duration::from_secs(4));
    job.iter().rev().for_each(|&process| signal("CONT", process));
    assert_eq!(run.exit_code(), Some(0), "{}", run.said());
    assert!(!run.said().contains("it sent nothing"), "{}", run.said());

    let steps = project.steps();
    let trained = steps.iter().flat_map(|step| step["prompts"]["trained"].as_array().unwrap());
    let mut trained = Vec::from_iter(trained.map(|prompt| prompt.as_u64().unwrap()));
    trained.sort_unstable();
    assert!(trained.into_iter().eq(0..400), "{}", steps[steps.len() - 1]);
}

#[test]
fn a_prompt_that_keeps_killing_its_actor_is_the_only_one_dropped() {
    let project = Project::with_environment("");
    project.write("faults.csv", "prompt,fault\n1,\n2,\n3,poison\n4,\n5,\n6,\n");
    let mut command = project.command("data.train=faults.csv data.held_out= stop.steps=0");
    let mut run = support::Watched::start(&mut command);
    let summary = run.ends_with(0);
    assert_eq!(
        (&summary["trained_groups"], &summary["dropped"]),
        (&json!(5), &json!({ "lost": 1 }))
    );
    assert!(run.said().contains("is not trained on (lost, 1 so far)"), "{}", run.said());
}

#[test]
fn what_an_actors_death_leaves_unplayed_gets_a_second_turn() {
    for (held_out, episodes) in [("held_out.jsonl", Some(8)), ("", None)] {
        let project = Project::with_environment("'fatal'");
        let summary = project.train(&format!("data.held_out={held_out}")).unwrap();
        assert!(
            project.path("killed").exists() && summary["dropped"]["lost"].is_null(),
            "{summary}"
        );
        assert_eq!(summary["held_out"][0]["episodes"].as_u64(), episodes);
    }
}

#[test]
fn the_quick_part_of_a_group_is_not_trained_on_when_a_process_dies() {
    for (fault, reason) in [("'late_fatal'", "lost"), ("'late_crash'", "unscored")] {
        let summary = Project::with_environment(fault).train("data.held_out=").unwrap();
        assert!(number(&summary["replayed"][reason]) >= 1.0, "{summary}");
        assert_eq!(summary["trained_groups"], 8);
        assert_eq!(summary["records"]["trained"], 32);
    }
}

#[test]
fn the_quick_part_of_a_group_that_times_out_is_trained_on_only_as_a_last_resort() {
    let project = Project::with_environment("");
    project.write("train.jsonl", r#"{"prompt": "1", "fault": "silent"}"#);
    let settings = "data.held_out= stop.steps=1 batch.groups=1 actors.group_timeout_seconds=3";
    let said = support::said_by(&mut project.command(&format!("{settings} staleness.bound=0")));
    assert!(said.contains("prompt 0 is trained on with only the quickest"), "{said}");
    assert_eq!(project.steps()[0]["replayed"], json!({ "lost": 2 }));
}

#[test]
fn a_pause_does_not_count_against_the_environments_time() {
    let project = Project::with_environment("'held'");
    let mut command = project.command("data.held_out= environment.timeout_seconds=4");
    let mut run = support::Running(command.stdout(Stdio::null()).spawn().unwrap());
    wait_for("a turn", || project.path("held").exists().then_some(()));
    let job = [vec![run.0.id()], run.children()].concat();
    job.iter().for_each(|&process| signal("STOP", process));
    std::thread::sleep(Duration::from_millis(4200));
    job.iter().rev().for_each(|&process| signal("CONT", process));
    // The actor looks at its deadlines before the reply comes.
    std::thread::sleep(Duration::from_millis(200));
    project.write("released", "");
    assert!(wait_for("its end", || run.0.try_wait().unwrap()).success());
    assert_eq!(project.steps().pop().unwrap()["replayed"], json!({}));
}

#[test]
fn an_actor_that_runs_and_sends_nothing_is_killed() {
    let project = Project::with_environment("'silent'");
    let mut command = project.command("actors.group_timeout_seconds=1 actors.restarts=0");
    let mut run = support::Watched::start(&mut command);
    run.ends_with(1);
    assert!(run.said().contains("it sent nothing"), "{}", run.said());
}

#[test]
fn with_all_actors_gone_for_good_the_learner_saves_and_fails() {
    let project = Project::new();
    let mut run = Running::start(&project, "actors.count=2 actors.restarts=0");
    run.actors().into_iter().for_each(|actor| signal("KILL", actor));
    assert_eq!(run.exit_code(), Some(1));
    assert!(run.said().contains("no actor is left"), "{}", run.said());
    assert_eq!(project.checkpoints(), [format!("step-{:08}", project.steps().len())]);
}

#[test]
fn a_mosaic_kernel_that_fails_its_check_is_left_out_with_a_warning() {
    let project = Project::new();
    let output = project
        .command("learner.mosaic=true stop.steps=1 loss.entropy_bonus=0.1")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        said.contains("warning: learner.mosaic is ignored") && said.contains("tpu_custom_call"),
        "{said}"
    );
    assert!(output.status.success() && project.steps().len() == 1, "{said}");
}
