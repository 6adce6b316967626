use crate::Project;
use crate::support::{assert_fails, json_lines, keepfed};

#[test]
fn a_bad_setting_is_named_and_leaves_the_folder_usable() {
    let project = Project::new();
    for (settings, said) in [
        ("optimizer.learning_rat=1", &["learning_rat", "optimizer.learning_rate"][..]),
        ("staleness.late=never", &["staleness.late", "drop", "wait"]),
        ("sampling.top_p=0.9", &["no setting `sampling.top_p`"]),
        ("sampling.top_k=40", &["no setting `sampling.top_k`"]),
        ("sampling.temperature=0", &["sampling.temperature"]),
        ("sampling.max_tokens=25", &["sampling.max_tokens", "24"]),
        ("batch.group_size=1", &["batch.group_size"]),
        ("loss.preset=dpo", &["loss.preset", "dr_grpo"]),
        ("loss.clip_low=2", &["loss.clip_low"]),
        ("lora.rank=2 lora.targets=c_attn", &["lora.targets", "q_proj"]),
        ("lora.rank=2 from_scratch=true", &["lora adapts a trained model"]),
        ("data.prompt_column=question", &["train.jsonl, line 1", "no `question`"]),
        ("warm_start.data=train.toml", &["warm_start.data", "train.toml, line"]),
        ("task=lookup environment.command=true", &["environment.command would not be used"]),
        ("optimizer.beta1=nan", &["optimizer.beta1"]),
        ("batch.buckets=8", &["train.jsonl", "line 1", "batch.buckets"]),
        ("data.train=missing.jsonl", &["missing.jsonl"]),
        ("learner.device.mesh=tp=3", &["learner.device.mesh", "k_proj", "nearest mesh"]),
        ("actors.device.mesh=rows=2", &["actors.device", "rows"]),
        ("learner.device.plugin=./none.so", &["learner.device", "none.so", "plugin install"]),
        ("learner.device.plugin=./train.toml", &["train.toml is no usable PJRT plugin"]),
        ("actors.device.plugin=./none.so", &["actor 0 could not start", "none.so"]),
        ("remote.url=valkey://secret@localhost:1", &["remote.url", "a user and no password"]),
        ("--resume run_dir=elsewhere", &["elsewhere holds no run"]),
    ] {
        assert_fails(project.train(settings), said);
    }
    assert_eq!(project.train("").unwrap()["steps"], 4);
    assert_fails(project.train(""), &["already holds a run", "--resume"]);
    assert_eq!(project.checkpoints(), ["step-00000004"]);
}

#[test]
fn a_broken_line_is_given_by_its_number() {
    let project = Project::new();
    project.write("held_out.jsonl", "{\"prompt\": \"1\", \"answer\": 1}\n\n{\"prompt\": \"2\", \n");
    assert_fails(project.train(""), &["held_out.jsonl", "line 3"]);
    project.write("tokens.jsonl", "{\"tokens\": [1, 2]}\n{\"tokens\": [1, 99]}\n");
    let mut logprobs = keepfed();
    logprobs.current_dir(project.path("")).args(["logprobs", "--model", "model", "tokens.jsonl"]);
    assert_fails(json_lines(&mut logprobs), &["tokens.jsonl", "line 2", "token 99"]);
}

#[test]
fn an_unsupported_model_is_refused() {
    let project = Project::new();
    project.write("model/config.json", r#"{"model_type": "mamba"}"#);
    assert_fails(project.train(""), &["config.json", "unsupported model", "mamba"]);
}
