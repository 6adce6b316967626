//! The user's own agent, trained through the endpoint.

use serde_json::{Value, json};

use crate::support::{
    self, Server, Watched, assert_fails, json_lines, parent, parse_lines, wait_for,
};
use crate::{Project, number};

const CONFIG: &str = r#"
model = "model"
run_dir = "run"
agent.command = ["python3", "agent.py"]
data.train = "train.jsonl"
sampling = { max_new_tokens = 6, temperature = 0.8 }
batch = { groups = 1, group_size = 3, buckets = [64] }
actors.sampler.slots = 4
staleness.bound = 0
optimizer.learning_rate = 0.01
loss.entropy_bonus = 0.1
log.episodes = true
learner.precision = "float32"
actors.sampler.precision = "float32"
"#;

impl Project {
    /// With the agent in `agent.py`, and a prompt for each of these values of a record's `field`.
    fn with_agent(field: &str, values: &[&str]) -> Self {
        let project = Self::new();
        let line = |value: &&str| {
            let mut record = json!({"prompt": "3+4+5=?", "kind": "append", "one": "HUGE"});
            record[field] = json!(value);
            format!("{record}\n").replace(r#""HUGE""#, &format!("1{:030}", 1))
        };
        project.write("train.jsonl", String::from_iter(values.iter().map(line)));
        project.write("agent.py", include_str!("agent.py"));
        project.write("train.toml", CONFIG);
        project
    }

    #[track_caller]
    fn assert_trained_on_what_was_sampled(&self) {
        for step in self.steps() {
            assert!(
                number(&step["mismatch"]) < 1e-4 && number(&step["gradient_norm"]) > 0.0,
                "{step}"
            );
        }
    }

    /// The processes that the agent has written down are gone, and there were that many.
    fn assert_none_left(&self, count: usize) {
        let pids = Vec::from_iter(self.read("pids").lines().map(|pid| pid.parse().unwrap()));
        assert_eq!(pids.len(), count);
        wait_for("their end", || pids.iter().all(|&pid| parent(pid).is_none()).then_some(()));
    }
}

fn sorted(steps: &[Value], field: &str) -> Vec<u64> {
    let mut values = Vec::from_iter(steps.iter().map(|step| step[field].as_u64().unwrap()));
    values.sort_unstable();
    values
}

#[test]
fn whatever_an_agent_does_with_its_history_it_is_trained_on_what_was_sampled() {
    let kinds = ["append", "trim", "rewrite", "branch", "given_up", "retried"];
    let project = Project::with_agent("kind", &kinds);
    let mut run = Watched::start(&mut project.command("agent.weights.one=10"));
    let summary = run.ends_with(0);
    project.assert_trained_on_what_was_sampled();
    let steps = project.steps();
    assert_eq!(
        (sorted(&steps, "episodes"), sorted(&steps, "sequences")),
        (vec![3; 6], vec![3, 3, 3, 6, 6, 6])
    );
    assert!(steps.iter().all(|it| number(&it["reward"]) >= 10.0 && it["rewards"]["one"] == 1.0));
    assert_eq!(summary["calls"], json!({"began": 24, "continued": 33, "given_up": 6}));
    assert_eq!(summary["overridden"], json!({"temperature": 18, "top_p": 18}));
    assert_eq!(run.said().matches("`temperature`, which is overridden").count(), 1);

    // Each reply carries loss once, though a branch has its trunk's again.
    let episodes = parse_lines(&project.read("run/episodes.jsonl"));
    let replies = episodes.iter().map(|episode| episode["spans"].as_array().unwrap().len());
    assert_eq!(replies.sum::<usize>(), 24 + 33);
}

#[test]
fn an_agent_that_fails_costs_its_episode_and_leaves_neither_a_process_nor_a_key() {
    let project = Project::with_agent("failure", &["hang", "crash", "mute", "none"]);
    let mut run = Watched::start(&mut project.command("agent.timeout_seconds=5"));
    let summary = run.ends_with(0);
    assert_eq!(summary["failed_episodes"], json!({"crashed": 1, "no_reward": 1, "timeout": 1}));
    assert_eq!((&summary["trained_groups"], &summary["replayed"]), (&json!(4), &json!({})));
    assert_eq!(sorted(&project.steps(), "episodes"), [2, 2, 2, 3]);
    project.assert_none_left(12);
    let said = run.said();
    for words in [
        "exit status: 3; its last call was refused: This model's maximum",
        "done with [key]",
        "my key is [key]",
    ] {
        assert!(said.contains(words), "no {words:?} in: {said}");
    }

    project.keepfed("report run").unwrap();
    let files = support::files_below(&project.path("run")).into_iter().map(std::fs::read);
    let stored =
        String::from_iter(files.map(|bytes| String::from_utf8_lossy(&bytes.unwrap()).into_owned()));
    for key in project.read("keys").lines() {
        let digits = &key[key.len() - 8..];
        assert!(!stored.contains(digits) && !said.contains(digits));
    }
}

#[test]
fn no_agent_outlives_a_run_that_is_killed() {
    let project = Project::with_agent("failure", &["hang"]);
    let mut run = Watched::start(&mut project.command(""));
    run.until("the agent", || (project.read("pids").lines().count() == 3).then_some(()));
    run.signal("KILL");
    project.assert_none_left(3);
}

#[test]
fn a_persistent_agent_is_trained_resumed_and_evaluated() {
    let project = Project::with_agent("kind", &["trim", "rewrite"]);
    let settings = "agent.persistent=true data.held_out=train.jsonl held_out.samples=2";
    let summary = project.train(&format!("{settings} stop.steps=1")).unwrap();
    let resumed = project.train("--resume stop.steps=2").unwrap();
    assert_eq!(
        (&summary["calls"]["began"], &resumed["trained_groups"]),
        (&json!(2 * (3 + 2 * 4)), &json!(2))
    );
    project.assert_trained_on_what_was_sampled();

    assert_fails(project.keepfed("eval --model run train.jsonl"), &["has an agent", "--config"]);
    let named = "--set agent.command=python3,agent.py --samples 2";
    let score =
        project.keepfed(&format!("eval --model run train.jsonl {named}")).unwrap().remove(0);
    let last = resumed["held_out"].as_array().unwrap().last().unwrap();
    assert_eq!(
        (&score["episodes"], &score["missing"], &last["episodes"]),
        (&json!(4), &json!(0), &json!(4))
    );
}

#[test]
fn an_agent_that_cannot_start_is_named() {
    let project = Project::with_agent("kind", &["append"]);
    for (settings, words) in [
        ("agent.command=[] task=agent", &["set agent.command"][..]),
        ("task=lookup", &["agent.command would not be used"]),
        ("agent.command=no-such-program", &["agent.command: no-such-program"]),
        ("agent.command=false stop.steps=99", &["never called the model", "exit status: 1"]),
    ] {
        assert_fails(project.train(&format!("run_dir= actors.restarts=0 {settings}")), words);
    }
}

#[test]
#[ignore = "needs a server"]
fn outside_a_host_serves_its_own_agent() {
    let project = Project::with_agent("kind", &["trim", "branch"]);
    let server = Server::start("");
    let url = server.url();
    let mut learner =
        Watched::start(&mut project.command(&format!("remote.url={url} actors.count=0")));
    assert_fails(json_lines(&mut project.host(&url)), &["no command is taken", "--agent"]);
    assert!(!server.ask("GET keepfed:default:invitation").concat().contains("agent.py"));
    let _host = Watched::start(project.host(&url).args(["--agent", "python3 ../agent.py"]));
    assert_eq!(learner.ends_with(0)["records"], json!({"trained": 6}));
    assert_eq!(sorted(&project.steps(), "sequences"), [6, 6]);
    project.assert_trained_on_what_was_sampled();
}
