//! Self-play and search on other hosts, through a real server, and a device that fails.

use std::sync::atomic::Ordering::Relaxed;

use crate::Project;
use crate::support::{self, Gtp, Proxy, Server, Watched, keepfed, signal, wait_for};

fn games(project: &Project) -> u64 {
    project.metrics("loss").last().map_or(0, |step| step["games"].as_u64().unwrap())
}

#[test]
#[ignore = "needs a server"]
fn outside_every_game_arrives_once_through_a_partition_damage_and_a_death() {
    let (project, mut server) = (Project::new(), Server::start("--appendonly yes"));
    let proxy = Proxy::start(server.port);
    let mut host = Watched::start(&mut support::actor(&proxy.url(), &project.path("")));
    let mut learner = Watched::start(&mut project.go(&format!(
        "train go.toml remote.url={} workers.count=0 stop.steps=0 rating.every_steps=20 rating.games=2 \
         rating.gate=0.01 workers.timeout_seconds=5 replay.samples_per_example=0.1",
        server.url()
    )));
    let plays_on = |learner: &mut Watched| {
        let goal = games(&project) + 50;
        learner.until("games", || (games(&project) > goal).then_some(()));
    };
    // The match's networks have reached the host.
    learner.until_said("Elo", 1);
    proxy.damage(b"\"Record\"\n");
    proxy.is_cut.store(true, Relaxed);
    host.until_said("trying again", 1);
    proxy.is_cut.store(false, Relaxed);
    plays_on(&mut learner);
    server.restart();
    let successor = |last: u32| {
        wait_for("a successor", || host.process.children().into_iter().find(|&it| it != last))
    };
    let first = host.process.children()[0];
    signal("KILL", first);
    // The learner hears of this one's end too, though it was never told of its start.
    let second = successor(first);
    signal("STOP", second);
    learner.until_said("died: on", 1);
    learner.until_said("a signal had stopped it", 1);
    // The dead worker's last games can meet one goal.
    plays_on(&mut learner);
    plays_on(&mut learner);
    signal("STOP", successor(second));
    learner.until_said("a signal had stopped it", 2);
    plays_on(&mut learner);

    let waits = learner.said().matches("waiting for a host to join").count();
    host.signal("TERM");
    let given = host.ends_with(0);
    learner.until_said("left: it was told to stop", 1);
    learner.until_said("waiting for a host to join", waits + 1);
    learner.signal("TERM");
    let summary = learner.ends_with(130);
    let (played, rated) = (&summary, summary["ratings"].as_array().unwrap().len() as u64);
    // A match may be played twice after the damage, and then counts once.
    let uncounted =
        given["records"].as_u64().unwrap() - played["games"].as_u64().unwrap() - rated - 1;
    assert!(played["discarded_records"] == 1 && uncounted <= 1, "{given} {summary}");
    let audit = support::json_lines(keepfed().args(["audit", "--json"]).arg(project.path("run")));
    assert!(audit.unwrap()[0]["phases"][1]["p50"].as_f64() > Some(0.0));
}

#[test]
#[ignore = "needs a server"]
fn outside_a_search_uses_other_hosts_and_goes_on_without_them() {
    let (project, server) = (Project::new(), Server::start(""));
    let [mut leaving, frozen] =
        [(); 2].map(|()| Watched::start(&mut support::actor(&server.url(), &project.path(""))));
    let mut command = keepfed();
    command.args(["go", "gtp", "--sims", "400", "--devices", "1", "--remote", &server.url()]);
    let said = || std::fs::read_to_string(project.path("said")).unwrap();
    let mut start = || {
        let engine =
            Gtp::start(command.stderr(std::fs::File::create(project.path("said")).unwrap()));
        wait_for("both", || said().contains("evaluators on other hosts: 2").then_some(()));
        engine
    };
    let mut first = start();
    first.ask("quit").unwrap();
    wait_for("its end", || server.ask("GET keepfed:default:learner").is_empty().then_some(()));
    let mut engine = start();
    let mut opens_in_the_middle = || {
        engine.ask("clear_board").unwrap();
        let first = engine.ask("genmove b").unwrap().remove(0);
        assert!(matches!(first.as_bytes(), [b'C'..=b'G', b'3'..=b'7']), "{first}");
        engine.ask("genmove w").unwrap();
    };
    opens_in_the_middle();
    // It takes batches, and never answers.
    signal("STOP", frozen.process.children()[0]);
    opens_in_the_middle();
    signal("KILL", frozen.process.children()[0]);
    frozen.signal("KILL");
    leaving.signal("TERM");
    assert!(leaving.ends_with(0)["records"].as_u64() > Some(10));
    drop(server);
    opens_in_the_middle();
}

#[test]
#[ignore = "needs a server"]
fn long_a_pod_of_three_trains_on_games() {
    let (project, server) = (Project::new(), Server::start(""));
    let pod = format!(
        "train go.toml learner.device.mesh=data=2 remote.url={} pod.processes=3",
        server.url()
    );
    for mut process in
        [2, 1, 0].map(|it| Watched::start(&mut project.go(&format!("{pod} pod.process={it}"))))
    {
        assert_eq!(process.ends_with(0)["steps"], 6);
    }
    assert_eq!(
        project.run("train go.toml --resume stop.steps=7 pod.processes=1").unwrap()["steps"],
        7
    );
}

#[test]
fn a_worker_that_hangs_is_replaced() {
    let project = Project::new();
    let mut learner =
        Watched::start(&mut project.go("train go.toml stop.steps=0 workers.timeout_seconds=2"));
    learner.until("games", || (games(&project) > 0).then_some(()));
    signal("STOP", learner.process.children()[0]);
    learner.until_said("worker 0 died: it gave no sign of life for 2 s", 1);
    let goal = games(&project) + 20;
    learner.until("more games", || (games(&project) > goal).then_some(()));
}

#[test]
fn self_play_goes_on_from_its_checkpoint_on_a_spare_device() {
    let project = Project::new();
    let mut command = project.go("train go.toml stop.steps=0 checkpoint.every_seconds=0.1 workers.device.ids=2 learner.device.ids=0 learner.device.spares=1");
    let mut learner = Watched::start(command.env("KEEPFED_FAILED_DEVICES", "failed"));
    learner.until_said("saved", 2);
    project.write("failed", "0");
    learner.until_said("going on with [1]", 1);
    learner.until("a step", || (project.metrics("loss").last()?["restart"] == 1).then_some(()));
    assert!(learner.said().contains("resuming from"));
}

/// On the CPU plugin no collective holds a follower back, so it runs ahead of a slower leader.
#[test]
#[ignore = "needs a server"]
fn long_a_pod_whose_follower_runs_ahead_still_publishes() {
    let (project, server) = (Project::new(), Server::start(""));
    let pod = format!(
        "train go.toml remote.url={} pod.processes=2 learner.device.mesh=data=2 stop.steps=300 \
         replay.samples_per_example=1000 rating.every_steps=50",
        server.url()
    );
    let mut follower = Watched::start(&mut project.go(&format!("{pod} pod.process=1")));
    let leader = project.go(&pod);
    let mut slower = std::process::Command::new("nice");
    slower.arg(leader.get_program()).args(leader.get_args());
    slower.envs(leader.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Watched::start(slower.current_dir(leader.get_current_dir().unwrap())).ends_with(0);
    follower.ends_with(0);
    // A network is archived for its rating when it has been published.
    let networks = std::fs::read_dir(project.path("run/networks")).unwrap().count();
    assert!(networks >= 3, "{networks}");
}
