//! The examples do their work, and AddressSanitizer finds no fault or leak in them.

use super::*;

/// The first and the last line end in a reward.
#[track_caller]
pub fn assert_reward_rises(printed: &str) {
    let rewards: Vec<f64> =
        printed.lines().map(|it| it.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    assert!(rewards[0] < 0.3 && rewards[rewards.len() - 1] >= 0.8, "{printed}");
}

#[test]
#[ignore = "trains for a minute under AddressSanitizer"]
fn long_a_c_actor_feeds_keepfed_train() {
    let shop = Workshop::new();
    shop.build(&source("examples/embed/actor.c"), "keepfed", &[]);
    let settings = shop.write("actor.toml", fs::read(source("examples/embed/actor.toml")).unwrap());
    // The actor is found beside the settings, wherever the command runs.
    let mut train = shop.command(env!("CARGO_BIN_EXE_keepfed"));
    fs::create_dir(shop.path("elsewhere")).unwrap();
    train.current_dir(shop.path("elsewhere")).args(["train", "--json"]).arg(settings);
    let summary = support::parse_lines(&run(&mut train)).remove(0);
    let held_out = |index: usize| summary["held_out"][index]["held_out_reward"].as_f64().unwrap();
    assert!(summary["stop"] == "reward" && held_out(0) < 0.6 && held_out(1) > 0.8, "{summary}");
}

#[test]
#[ignore = "needs CMake"]
fn outside_cmake_builds_them_and_they_search_and_learn() {
    let shop = Workshop::new();
    support::copy_folder(source("examples/embed"), shop.folder.path());
    let flags = format!("{} -O1 -fsanitize=address", STRICT.join(" "));
    let mut cmake = shop.command("cmake");
    cmake
        .env("CMAKE_PREFIX_PATH", shop.prefix.path())
        .envs([("CFLAGS", &flags), ("CXXFLAGS", &flags)]);
    run(cmake.args(["-S.", "-Bbuild"]));
    run(shop.command("cmake").args(["--build", "build"]));
    assert_eq!(run(&mut shop.command(shop.path("build/search"))), "won 10 of 10 games\n");
    assert_reward_rises(&run(&mut shop.command(shop.path("build/learner"))));
}

#[test]
#[ignore = "trains for three minutes"]
fn long_othello_is_learnt_through_the_static_library() {
    let shop = Workshop::new();
    let mut train = shop.build(
        &source("examples/embed/othello.cpp"),
        "keepfed-static",
        &["-O2", "-fno-sanitize=all"],
    );
    run(train.args(["train", "3"]).env_remove("XLA_FLAGS"));
    let printed =
        run(shop.command(shop.path("othello")).args(["match", "20", "30"]).env_remove("XLA_FLAGS"));
    let wins: usize = printed.split(' ').nth(1).unwrap().parse().unwrap();
    assert!(wins >= 16, "{printed}");
}
