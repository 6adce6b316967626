//! `docs/tutorial-go.md`, command by command, with fewer games and steps.

use std::process::Command;

use crate::{Project, support};

/// The contents of the tutorial's blocks in this `language`.
fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let parts = include_str!("../../docs/tutorial-go.md").split("```");
    parts.skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

#[test]
#[ignore = "takes a minute"]
fn long_the_tutorial_leads_from_games_to_an_engine() {
    let project = Project::new();
    let settings = blocks("toml").next().unwrap().replace("1000", "20").replace("= 10", "= 0.2");
    project.write("go.toml", settings + "replay.warm_up = 64\nworkers.games = 4\n");
    // The first block installs the command.
    let script = String::from_iter(blocks("sh").skip(1))
        .replace("--games 200", "--games 2")
        .replace("--games 20", "--games 1 --sims 8")
        .replace("minutes=15", "minutes=0.4")
        .replace("keepfed go gtp --net", "echo genmove black | keepfed go gtp --net");
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_keepfed")).parent().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-e", "-c", &script]).current_dir(&project.0);
    shell.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(printed.trim_end().lines().last().unwrap().starts_with("= "), "{printed}");
    let steps = support::metrics(&project.path("runs/mine"), "loss");
    assert_eq!(steps.iter().filter(|step| step["supervised"] == true).count(), 20);
    assert_eq!(steps.last().unwrap()["restart"], 1);
    assert!(project.path("runs/mine/report.html").exists());
}
