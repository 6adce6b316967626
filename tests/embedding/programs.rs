//! Test programs in C, C++ and Python.

use super::*;

pub const MODEL: &str = "tests/data/reference/tied";
pub const CALLS: &str = "tests/embedding/calls.c";

#[test]
fn every_object_works_from_c_and_prints_nothing() {
    let shop = Workshop::new();
    let mut program = shop.build(&source(CALLS), "keepfed", &[]);
    let output = program.arg(source(MODEL)).env_remove("TF_CPP_MIN_LOG_LEVEL").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert_eq!(output.stdout, concat!(env!("CARGO_PKG_VERSION"), "\n").as_bytes());
    assert!(output.status.success());
}

#[test]
fn a_game_with_extra_turns_is_trained_and_played_from_cpp() {
    let shop = Workshop::new();
    let mut program = shop.build(&source("tests/embedding/self_play.cpp"), "keepfed-static", &[]);
    assert_eq!(run(&mut program), "trained, and played 0 1 1\n");
}

#[test]
fn misuse_is_an_error() {
    let shop = Workshop::new();
    run(&mut shop.build(&source("tests/embedding/misuse.c"), "keepfed-static", &[]));
}

#[test]
fn a_program_may_have_its_own_malloc() {
    let shop = Workshop::with(tempfile::tempdir().unwrap().into());
    let mut compile = shop.command("cc");
    run(compile.args(["-shared", "-fPIC", "-O2"]).arg(source("tests/embedding/own_malloc.c")));
    let mut engine = shop.command(env!("CARGO_BIN_EXE_keepfed"));
    engine.env("LD_PRELOAD", shop.path("a.out")).args(["go", "gtp", "--sims=20"]);
    let reply = run(engine.stdin(fs::File::open(shop.write("moves", "genmove b\n")).unwrap()));
    assert!(matches!(reply.trim().as_bytes(), [b'=', b' ', b'A'..=b'J', b'1'..=b'9']), "{reply}");
}

#[test]
fn the_cpp_layer_owns_moves_and_throws() {
    let shop = Workshop::new();
    run(shop.build(&source("tests/embedding/wrappers.cpp"), "keepfed", &[]).arg(source(MODEL)));
}

#[test]
#[ignore = "installs JAX and pytest"]
fn outside_the_python_wheel_passes_its_tests_and_feeds_jax() {
    let shop = Workshop::with(tempfile::tempdir().unwrap().into());
    let python = support::python_with("jax");
    let python = || {
        let mut command = shop.command(&python);
        command.env("PYTHONPATH", shop.prefix.path()).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    };
    let pip = ["-m", "pip", "--quiet", "--disable-pip-version-check"];
    let build = ["wheel", "--no-deps", "--no-build-isolation"];
    run(python().args(pip).args(build).arg(source("ffi/python")).env("KEEPFED_ARCHIVE", archive()));
    let install = ["install", "--no-deps", "--no-index", "--find-links=.", "keepfed", "--target"];
    run(python().args(pip).args(install).arg(shop.prefix.path()));
    let pytest = ["-m", "pytest", "--quiet", "-p", "no:cacheprovider", "--import-mode=importlib"];
    run(python().args(pytest).arg(source("tests/embedding/python")));
    examples::assert_reward_rises(&run(python().arg(source("examples/embed/feed_jax.py"))));
}
