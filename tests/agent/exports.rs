use std::fs;

use keepfed::model::pretrained::Tokenizer;
use serde_json::Value;

use crate::resuming::ADAPTED;
use crate::support::{assert_fails, assert_near, copy_folder, files_below, json_lines};
use crate::{Project, number, torch_python};

const TOKENS: &str = "[1, 9, 4, 20, 7, 31]";

fn scores(project: &Project, model: &str) -> Vec<f32> {
    project.write("line.jsonl", format!(r#"{{"tokens": {TOKENS}}}"#));
    let line = project.keepfed(&format!("logprobs --model {model} line.jsonl")).unwrap().remove(0);
    serde_json::from_value(line["logprobs"].clone()).unwrap()
}

fn files(project: &Project, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(project.path(folder)).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
#[ignore = "takes half a minute"]
fn long_an_adapter_is_all_that_actors_get_and_exports_alone_or_merged() {
    let project = Project::new();
    project.train(&format!("{ADAPTED} staleness.bound=0")).unwrap();
    let steps = project.steps();
    assert!(steps.iter().all(|it| number(&it["mismatch"]) < 1e-4), "actors have other weights");
    assert!(steps.iter().all(|it| number(&it["kl"]) > 0.0 && number(&it["value_loss"]) > 0.0));

    assert!(project.keepfed("export run adapter/").unwrap()[0]["adapter_of"].is_string());
    project.keepfed("export run/checkpoints/step-00000004 deep/merged --merge").unwrap();
    project.keepfed("export run narrow --merge --bfloat16").unwrap();
    let tokenizer = ["tokenizer.json", "tokenizer_config.json"];
    assert_eq!(
        files(&project, "adapter"),
        [["adapter_config.json", "adapter_model.safetensors"], tokenizer].concat()
    );
    assert_eq!(
        files(&project, "deep/merged"),
        [["config.json", "model.safetensors"], tokenizer].concat()
    );
    fs::rename(project.path("model"), project.path("moved")).unwrap();
    assert_fails(project.keepfed("export run again"), &["name it with --model"]);
    project.keepfed("export run again --merge --model moved").unwrap();
    fs::rename(project.path("moved"), project.path("model")).unwrap();
    let trained = scores(&project, "run/checkpoints/step-00000004");
    assert!(scores(&project, "model").iter().zip(&trained).any(|(a, b)| (a - b).abs() > 0.3));
    for (folder, tolerance) in
        [("adapter", 0.0), ("deep/merged", 1e-4), ("again", 1e-4), ("narrow", 0.15)]
    {
        assert_near(&scores(&project, folder), &trained, tolerance);
    }

    assert_fails(project.keepfed("export run adapter"), &["adapter exists already"]);
    assert_fails(project.keepfed("export model new"), &["neither a run's folder nor a checkpoint"]);
    copy_folder("tests/data/zero/v1.run", &project.path("go"));
    assert_fails(project.keepfed("export go new"), &["holds no language model"]);
    copy_folder("tests/data/reference/untied", &project.path("model"));
    assert_fails(project.keepfed("export run new --merge"), &["no longer the model"]);
    assert!(!project.path("new").exists());
    assert_fails(project.keepfed("logprobs --model run line.jsonl"), &["no longer the model"]);
}

#[test]
fn an_adapter_outlives_the_checkpoint_that_it_was_trained_over() {
    let project = Project::new();
    copy_folder("tests/data/agent/v1.run", &project.path("first"));
    let quick = "data.held_out= stop.steps=1 loss.entropy_bonus=0.1";
    project.train(&format!("model=first lora.rank=2 {quick}")).unwrap();
    let trained = scores(&project, "run");
    let frozen = || files_below(&project.path("run/frozen"));
    assert!(frozen().iter().all(|it| !it.ends_with("optimizer.safetensors")));

    fs::remove_dir_all(project.path("first")).unwrap();
    fs::rename(project.path("run"), project.path("moved")).unwrap();
    assert_eq!(scores(&project, "moved"), trained);
    project.train(&format!("model=moved {quick}")).unwrap();
    fs::remove_dir_all(project.path("moved")).unwrap();
    let kept = frozen();
    assert_fails(project.train("--resume model=model lora.rank=2"), &["model is content"]);
    assert_eq!(project.train("--resume stop.steps=2").unwrap()["steps"], 2);
    assert_eq!(frozen(), kept);
    project.keepfed("export run merged --merge").unwrap();

    let base = kept.iter().find(|it| it.ends_with("model.safetensors")).unwrap().parent().unwrap();
    fs::remove_dir_all(base).unwrap();
    copy_folder("tests/data/reference/tied", base);
    assert_fails(project.keepfed("logprobs --model run line.jsonl"), &["no longer the model"]);
}

#[test]
fn an_adapter_cuts_text_and_stops_as_the_model_under_it_does() {
    let project = Project::new();
    copy_folder("tests/data/reference/mistral", &project.path("model"));
    let config = project.read("model/config.json");
    project.write("model/config.json", config.replace("os_token_id\": 2", "os_token_id\": 5"));
    let cases = include_str!("../data/files/prompts.jsonl").lines();
    let mut cases = cases.map(|line| serde_json::from_str::<Value>(line).unwrap());
    let llama = cases.find(|case| case["name"] == "legacy false").unwrap();
    for name in ["tokenizer.json", "tokenizer_config.json"] {
        project.write(&format!("model/{name}"), llama["files"][name].to_string());
    }
    let quick = "lora.rank=2 data.held_out= stop.steps=1 loss.entropy_bonus=0.1";
    project.train(quick).unwrap();
    project.keepfed("export run adapter").unwrap();
    project.train(&format!("{quick} model=adapter run_dir=second")).unwrap();
    project.keepfed("export second merged --merge").unwrap();

    for folder in ["model", "adapter", "second/checkpoints/step-00000001", "merged"] {
        let tokenizer = Tokenizer::open(project.path(folder)).unwrap();
        // These are transformers' for Mistral. Llama's class would cut the text otherwise.
        let tokens = tokenizer.encode("<s>a b</s>a</s> b").unwrap();
        assert_eq!(tokens, [1, 7, 8, 2, 7, 2, 3, 8], "{folder}");
        assert_eq!(tokenizer.stop_tokens(), [2, 5], "{folder}");
    }
}

#[test]
#[ignore = "needs KEEPFED_PYTHON"]
fn long_transformers_and_peft_give_every_export_the_same_log_probabilities() {
    const SCORE: &str = "
import json, sys, peft, torch, transformers
tokens = torch.tensor(json.loads(sys.argv[1]))
for folder in sys.argv[2:]:
    kind = peft.AutoPeftModelForCausalLM if 'adapter' in folder else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(folder)
    is_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert is_tied == model.config.tie_word_embeddings
    scores = model(tokens[None]).logits[0, :-1].float().log_softmax(-1)
    print(scores.gather(1, tokens[1:, None])[:, 0].tolist())";
    for family in ["tied", "qwen2", "qwen3", "gemma3", "mistral"] {
        let project = Project::new();
        copy_folder(format!("tests/data/reference/{family}"), &project.path("model"));
        let mesh = "learner.device.mesh=fsdp=2,tp=2 loss.entropy_bonus=0.1";
        project.train(mesh).unwrap();
        project
            .train(&format!("{mesh} {ADAPTED} lora.targets=v_proj,down_proj run_dir=lora"))
            .unwrap();
        for words in ["run whole", "lora adapter", "lora merged --merge", "run narrow --bfloat16"] {
            project.keepfed(&format!("export {words}")).unwrap();
        }
        let [whole, adapted] = ["run", "lora"].map(|it| format!("{it}/checkpoints/step-00000004"));
        let cases = [
            (&*whole, &whole, 1e-4),
            ("whole", &whole, 1e-4),
            ("narrow", &whole, 0.3),
            ("adapter", &adapted, 1e-4),
            ("merged", &adapted, 1e-4),
        ];
        let mut python = torch_python();
        python.current_dir(project.path("")).args(["-c", SCORE, TOKENS]).args(cases.map(|it| it.0));
        let found = json_lines(&mut python).unwrap();
        assert_eq!(found.len(), cases.len());
        for (theirs, (_, checkpoint, tolerance)) in found.into_iter().zip(cases) {
            let theirs: Vec<f32> = serde_json::from_value(theirs).unwrap();
            assert_near(&theirs, &scores(&project, checkpoint), tolerance);
        }
    }
}
