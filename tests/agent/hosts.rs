//! Actors on other hosts, and a learner on several, through a real server.

use std::process::Command;

use serde_json::json;

use crate::resuming::assert_each_settled_once;
use crate::support::{
    self, Proxy, Server, Watched, assert_fails, free_port, json_lines, sum_of_values,
};
use crate::{Project, number};

impl Project {
    /// A host with a folder of its own, where none of the learner's relative paths lead anywhere.
    pub(crate) fn host(&self, url: &str) -> Command {
        std::fs::create_dir_all(self.path("elsewhere")).unwrap();
        let mut command = support::actor(url, &self.path("elsewhere"));
        command.current_dir(self.path("elsewhere")).env("XLA_FLAGS", support::QUICK_COMPILE);
        command
    }

    fn await_steps(&self, learner: &mut Watched, more: usize) {
        let goal = self.steps().len() + more;
        learner.until("steps", || (self.steps().len() >= goal).then_some(()));
    }
}

#[test]
#[ignore = "needs a server"]
fn outside_a_host_needs_only_the_url_and_its_own_command() {
    let (project, server) = (Project::with_environment("'a-secret-argument'"), Server::start(""));
    let url = server.url();
    let settings = format!(
        "remote.url={url} actors.count=0 lora.rank=2 staleness.bound=0 remote.inline_megabytes=0 \
         actors.device.environment.A_SECRET=1"
    );
    assert_fails(
        project.train(&format!("{settings} run_dir=other")),
        &["set remote.shared_folder"],
    );
    let mut learner =
        Watched::start(&mut project.command(&format!("{settings} remote.shared_folder=shared")));
    assert_fails(
        json_lines(&mut project.host(&url)),
        &["no command is taken from the network", "--environment"],
    );
    let invitation = server.ask("GET keepfed:default:invitation").concat().to_lowercase();
    assert!(
        invitation.contains("max_new_tokens")
            && !invitation.contains("secret")
            && !invitation.contains("python3")
    );

    let mut host =
        Watched::start(project.host(&url).args(["--environment", "python3 ../environment.py"]));
    let (summary, given) = (learner.ends_with(0), host.ends_with(0));
    assert_eq!(summary["records"], json!({ "trained": 32, "held_out": 16 }));
    assert_eq!(given["records"], 48);
    let mismatches = Vec::from_iter(project.steps().iter().map(|it| number(&it["mismatch"])));
    assert!(mismatches.iter().all(|&it| it < 1e-4), "the host has other weights: {mismatches:?}");
    assert!(!project.path("pids").exists() && project.path("elsewhere/pids").exists());
    assert_eq!(server.ask("KEYS *"), ["keepfed:default:learner"]);
    for folder in ["shared", "elsewhere/host"] {
        assert_eq!(project.path(folder).read_dir().unwrap().count(), 0, "{folder}");
    }
}

#[test]
#[ignore = "needs a server"]
fn outside_a_host_with_a_broken_environment_costs_no_prompt() {
    let (project, server) = (Project::with_environment(""), Server::start(""));
    let mut host = project.host(&server.url());
    let _host =
        Watched::start(host.args(["--name=ill", "--environment=python3 ../environment.py error"]));
    let settings = format!(
        "remote.url={} actors.count=1 stop.steps=100000 held_out.every_steps=5",
        server.url()
    );
    let mut learner = Watched::start(&mut project.command(&settings));
    learner.until_said("the environment on ill loses every group", 1);
    project.await_steps(&mut learner, 20);
    let step = project.steps().pop().unwrap();
    assert!(
        step["dropped"]["unscored"].is_null() && number(&step["replayed"]["unscored"]) > 0.0,
        "{step}"
    );
    assert!(
        support::metrics(&project.path("run"), "held_out_reward")
            .iter()
            .all(|it| it["missing"] == 0)
    );
}

#[test]
#[ignore = "needs a server"]
fn outside_weights_that_compute_nothing_finite_on_a_host_end_the_run_unsaved() {
    let (project, server) = (Project::new(), Server::start(""));
    let _host = Watched::start(&mut project.host(&server.url()));
    let reckless =
        "actors.count=0 staleness.bound=0 loss.entropy_bonus=0.1 optimizer.learning_rate=1e12";
    assert_fails(
        project.train(&format!("remote.url={} {reckless}", server.url())),
        &["keepfed: on ", "logits are not finite"],
    );
    assert!(!project.path("run/checkpoints/step-00000001").exists());
    assert_fails(json_lines(&mut project.host(&format!("{}/99", server.url()))), &["no database"]);
}

#[test]
#[ignore = "needs a server"]
fn long_hosts_come_and_go_and_outlive_the_server_and_the_learner() {
    let (project, mut server) = (Project::new(), Server::start(""));
    let url = format!("{}#first", server.url());
    let settings = format!(
        "task=lookup lookup.median_ms=5 stop.steps=100000 remote.url={url} actors.count=0 \
         remote.timeout_seconds=1 checkpoint.every_seconds=0.2"
    );
    let [mut leaving, killed, mut staying] =
        [(); 3].map(|()| Watched::start(&mut project.host(&url)));
    let mut learner = Watched::start(&mut project.command(&settings));
    let mut neighbour = Watched::start(&mut project.host(&format!("{}#second", server.url())));
    learner.until("three actors", || (project.steps().last()?["actors"] == 3).then_some(()));
    leaving.signal("TERM");
    assert_eq!(leaving.ends_with(0)["interrupted"], true);
    killed.signal("KILL");
    learner.until_said("is silent", 1);
    assert!(learner.said().contains("left: it was told to stop"));

    assert_fails(project.train(&format!("{settings} run_dir=other")), &["another run is using"]);
    server.restart();
    project.await_steps(&mut learner, 20);
    learner.signal("KILL");
    learner.process.0.wait().unwrap();
    let steps = project.steps().len() + 20;
    let summary = project.train(&format!("{settings} stop.steps={steps} --resume")).unwrap();
    let prompts = number(&summary["trained_groups"]) as u64 + sum_of_values(&summary["dropped"]);
    assert_each_settled_once(&project.path("run"), &summary, prompts);
    assert!(summary["dropped"]["lost"].is_null(), "{summary}");
    assert!(number(&staying.ends_with(0)["records"]) > 0.0);
    neighbour.signal("TERM");
    assert_eq!(neighbour.ends_with(0)["records"], 0);
}

#[test]
#[ignore = "needs a server and openssl"]
fn outside_users_passwords_and_tls_work_and_no_secret_is_kept() {
    let project = Project::new();
    let script =
        "new='openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -x509 -days 2'
        $new -subj /CN=ca -keyout ca.key -out ca.crt &&
        $new -subj /CN=host -keyout own.key -out own.crt -CA ca.crt -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    assert!(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(project.path(""))
            .output()
            .unwrap()
            .status
            .success()
    );
    let (port, [ca, certificate, key]) = (
        free_port(),
        ["ca.crt", "own.crt", "own.key"].map(|it| project.path(it).display().to_string()),
    );
    let _server = Server::start(&format!(
        "--tls-port {port} --tls-cert-file {certificate} --tls-key-file {key} --tls-ca-cert-file {ca} \
         --user default off --user ann on >hunter2 ~keepfed:* +@all -@dangerous"
    ));
    let url = |login: &str| format!("valkeys://{login}@127.0.0.1:{port}#run");
    let tls =
        [("KEEPFED_TLS_CA", &ca), ("KEEPFED_TLS_CERT", &certificate), ("KEEPFED_TLS_KEY", &key)];
    let refusals = [
        (json_lines(&mut project.host(&url("ann:hunter2"))), "KEEPFED_TLS_CA"),
        (json_lines(project.host(&url("ann:hunter22")).envs(tls)), "password is wrong"),
        (json_lines(&mut project.host(&url("ann:hunter2").replace("valkeys", "http"))), "no URL"),
        (json_lines(project.host("x").arg(url("ann:hunter2"))), "unexpected argument"),
        (
            json_lines(
                &mut project.command(&format!("remote.timeout_seconds={}", url("ann:hunter2"))),
            ),
            "timeout_seconds",
        ),
    ];
    for (outcome, cause) in refusals {
        let said = outcome.unwrap_err();
        assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
    }
    let mut host =
        Watched::start(project.host(&url("ann")).envs(tls).env("KEEPFED_PASSWORD", "hunter2"));
    let settings = format!("actors.count=0 remote.url={}", url("ann:hunter2"));
    let mut learner = Watched::start(project.command(&settings).envs(tls));
    assert_eq!(learner.ends_with(0)["trained_groups"], 8);
    host.ends_with(0);
    project.keepfed("report run").unwrap();
    project.write("run/said", learner.said() + &host.said());
    let found = Command::new("grep").args(["-r", "hunter2"]).arg(project.path("run")).status();
    assert_eq!(found.unwrap().code(), Some(1));
}

#[test]
#[ignore = "needs a server"]
fn long_a_pod_saves_what_one_process_would_and_ends_together() {
    let (project, server) = (Project::new(), Server::start(""));
    let common = "learner.device.mesh=fsdp=2,tp=2 staleness.bound=0 batch.buckets=12,24 data.held_out= checkpoint.every_seconds=0";
    project.train(&format!("{common} run_dir=alone")).unwrap();
    let process = |number: usize, more: &str| {
        let pod = format!(
            "{common} remote.url={} pod.processes=2 pod.process={number} {more}",
            server.url()
        );
        Watched::start(&mut project.command(&pod))
    };
    for more in ["stop.steps=2", "--resume stop.steps=4"] {
        let (mut follower, mut leader) = (process(1, more), process(0, more));
        assert_eq!(leader.ends_with(0)["steps"], follower.ends_with(0)["steps"]);
    }
    for file in ["model.safetensors", "optimizer.safetensors"] {
        let [pod, alone] = ["run", "alone"].map(|run| {
            std::fs::read(project.path(&format!("{run}/checkpoints/step-00000004/{file}"))).unwrap()
        });
        assert!(pod == alone, "{file}");
    }
    let (mut follower, mut leader) =
        (process(1, "loss.entropy_bonus=0.5"), process(0, "--resume stop.steps=6"));
    follower.ends_with(1);
    leader.ends_with(1);
    assert!(
        follower.said().contains("runs another program")
            && leader.said().contains("process 1 of the pod has ended")
    );
    assert_eq!(project.checkpoints().last().unwrap(), "step-00000004");
}

#[test]
#[ignore = "starts several runs"]
fn long_a_learner_and_an_actor_each_move_off_a_failed_device() {
    let project = Project::new();
    let settings = "task=lookup lookup.median_ms=0 stop.steps=100000 checkpoint.every_seconds=0 \
        learner.device.mesh=fsdp=2 learner.device.ids=0,1 actors.device.ids=2 actors.device.spares=3";
    let mut learner =
        Watched::start(project.command(settings).env("KEEPFED_FAILED_DEVICES", "failed"));
    learner.until_said("saved", 1);
    project.write("failed", "2");
    learner.until_said("actor 0 died: PJRT_LoadedExecutable_Execute: device 2", 1);
    project.await_steps(&mut learner, 10);
    project.write("failed", "0 2");
    learner
        .until_said("devices [0] have failed; going on with [1], with mesh data=1,fsdp=1,tp=1", 1);
    project.await_steps(&mut learner, 3);
    assert!(
        learner.said().contains("resuming from") && project.steps().last().unwrap()["restart"] == 1
    );
    project.write("failed", "0 1 2");
    learner.ends_with(1);
    assert!(learner.said().trim_end().ends_with("device 1 is listed in KEEPFED_FAILED_DEVICES"));
}

#[test]
#[ignore = "needs a server"]
fn long_an_evaluation_and_the_weights_outlast_damage_and_a_full_server() {
    let (project, server) = (Project::new(), Server::start("--maxmemory-policy noeviction"));
    let proxy = Proxy::start(server.port);
    let settings = format!("actors.count=0 stop.steps=100000 remote.url={}", server.url());
    let mut learner = Watched::start(&mut project.command(&settings));
    let _host = Watched::start(&mut project.host(&proxy.url()));
    proxy.damage(b"\"Record\"\n");
    learner.until_said("held-out reward", 1);
    let first = support::metrics(&project.path("run"), "held_out_reward").remove(0);
    assert_eq!((number(&first["episodes"]), number(&first["missing"])), (8.0, 0.0));

    server.ask("CONFIG SET maxmemory 1");
    learner.until_said("OOM", 1);
    server.ask("CONFIG SET maxmemory 0");
    project.await_steps(&mut learner, 20);
    assert!(server.ask("KEYS *parcel:*").len() <= 8);
    server.ask(r#"SET keepfed:default:learner '{"format":1,"run":1,"start":1,"has_ended":false,"is_search":false}'"#);
    learner.ends_with(1);
    assert!(
        learner.said().contains("another learner has taken over")
            && !project.checkpoints().is_empty()
    );
}
