//! Installing as a user does, with real release builds.

use super::*;
use crate::programs::{CALLS, MODEL};

/// A repository with the files as they are now, committed or not.
fn repository(shop: &Workshop) -> String {
    let script = "git init -q repository && (cd \"$0\" && git ls-files -coz --exclude-standard | \
        tar c --null --ignore-failed-read -T -) | tar x -C repository && cd repository && git add . && \
        git -c user.name=test -c user.email=test@localhost commit -qm snapshot";
    run(shop.command("sh").args(["-c", script]).arg(source("")));
    format!("file://{}", shop.path("repository").display())
}

/// Dependencies are built once for all of these.
fn sharing_builds(mut command: Command) -> Command {
    command.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("packages"));
    command
}

#[test]
#[ignore = "makes release builds"]
fn long_make_install_works_whole_and_core_only() {
    for flags in [&["-DCORE_ONLY"][..], &[]] {
        let shop = Workshop::with(tempfile::tempdir().unwrap().into());
        let mut make = sharing_builds(shop.command("make"));
        make.arg("-C").arg(source("")).arg("install");
        if !flags.is_empty() {
            make.arg("CORE_ONLY=1").envs([("LIBCLANG_PATH", "/absent"), ("PROTOC", "/absent")]);
        }
        run(make.arg(format!("PREFIX={}", shop.prefix.path().display())));
        for package in ["keepfed", "keepfed-static"] {
            run(shop.build(&source(CALLS), package, flags).arg(source(MODEL)));
        }
    }
}

#[test]
#[ignore = "makes release builds"]
fn long_cargo_and_pip_install_from_the_archive_and_from_git() {
    let shop = Workshop::with(tempfile::tempdir().unwrap().into());
    let (url, cargo) = (repository(&shop), || sharing_builds(shop.command("cargo")));
    let package =
        ["package", "--no-verify", "--manifest-path=repository/Cargo.toml", "--target-dir=packed"];
    run(cargo().args(package));
    let name = concat!("keepfed-", env!("CARGO_PKG_VERSION"));
    run(shop.command("tar").arg("xf").arg(format!("packed/package/{name}.crate")));
    for (root, origin) in [("archive", &["--path", name][..]), ("git", &["--git", &url, "keepfed"])]
    {
        run(cargo().args(["install", "--locked", "--features=cli", "--root", root]).args(origin));
        let keepfed = shop.path(root).join("bin/keepfed");
        let demo = run(shop.command(&keepfed).env_remove("XLA_FLAGS").arg("demo"));
        assert!(demo.contains("times as fast"), "{demo}");
        let moves = fs::File::open(shop.write("moves", "genmove b\n")).unwrap();
        let reply = run(shop.command(&keepfed).args(["go", "gtp", "--sims=50"]).stdin(moves));
        let board = keepfed::go::Position::new(9).unwrap();
        assert!(board.parse_move(reply.trim_matches(['=', ' ', '\n'])).unwrap() < board.pass());
    }

    run(Command::new(source("scripts/setup.sh")).arg("python"));
    run(shop.command("python3").args(["-m", "venv", "python"]));
    let mut pip = sharing_builds(shop.command(shop.path("python/bin/pip")));
    run(pip.arg("install").arg(format!("git+{url}#subdirectory=ffi/python")));
    let script = "import keepfed; print(keepfed.Packer([4]).pack([3]).shape)";
    assert_eq!(
        run(shop.command(shop.path("python/bin/python")).args(["-c", script])),
        "(1, 1, 4)\n"
    );
}
