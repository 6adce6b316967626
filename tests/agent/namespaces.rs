//! Actors behind wrappers that cut them off from the learner's /proc.

use crate::Project;

/// Trains with the actor behind `wrapper`, and checks what its environment's program has open.
fn train_behind(wrapper: &str) {
    let project = Project::with_environment("");
    let actor = env!("CARGO_BIN_EXE_keepfed");
    let listing =
        "['sh', '-c', 'ls -l /proc/self/fd/ >> descriptors; exec \"$@\"', 'sh', 'python3'";
    let config = project.read("train.toml").replace("['python3'", listing);
    let command = format!("actors.command = [{wrapper}, '{actor}', 'local-actor']");
    project.write("train.toml", format!("{config}{command}\n"));

    let summary = project.train("actors.count=2 actors.restarts=0 data.held_out=").unwrap();
    assert_eq!(summary["trained_groups"], 8, "{summary}");
    // The shared files have no name. A program that had one open could keep a dead actor's lane.
    let descriptors = project.read("descriptors");
    assert!(descriptors.contains("descriptors"), "{descriptors}");
    assert!(!descriptors.contains("(deleted)"), "{descriptors}");
}

#[test]
#[ignore = "needs unshare, and leave to make user namespaces"]
fn outside_an_actor_works_in_a_user_namespace() {
    train_behind("'unshare', '-Ur'");
}

#[test]
#[ignore = "needs unshare, and leave to make user namespaces"]
fn outside_an_actor_works_behind_a_shell_and_a_wrapper_that_closes_descriptors() {
    let closing = "'python3', '-c', 'import subprocess, sys; subprocess.run(sys.argv[1:])'";
    train_behind(&format!("'sh', '-c', 'unshare -Urpf \"$@\"; exit', 'sh', {closing}"));
}
