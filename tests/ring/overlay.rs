//! The other tests again, on the file system that is a container's root.

use std::process::Command;

/// It runs in a mount namespace of its own, where the overlay takes the place of both folders that
/// tests use. The layers lie on a tmpfs, since an overlay cannot be the upper layer of another.
const ON_AN_OVERLAY: &str = r#"
    set -e
    mount -t tmpfs tmpfs "$LAYERS"
    mkdir "$LAYERS/lower" "$LAYERS/upper" "$LAYERS/work" "$LAYERS/merged"
    mount -t overlay overlay "$LAYERS/merged" \
        -o "lowerdir=$LAYERS/lower,upperdir=$LAYERS/upper,workdir=$LAYERS/work"
    mount --bind "$LAYERS/merged" /dev/shm
    test "$(stat --file-system --format %T /dev/shm)" = overlayfs
    TMPDIR="$LAYERS/merged" exec "$@"
"#;

#[test]
#[ignore = "needs unshare and mount, and leave to make user namespaces"]
fn outside_the_process_tests_pass_on_overlayfs() {
    let modules = ["files::", "log::", "processes::", "replay::", "slots::", "stress::"];
    let layers = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", ON_AN_OVERLAY, "sh"]);
    command.arg(std::env::current_exe().unwrap()).args(modules).arg("command::");
    let output = command.env("LAYERS", layers.path()).output().unwrap();

    let results = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{results}{}", String::from_utf8_lossy(&output.stderr));
    for module in modules {
        let has_passed = |line: &str| line.contains(module) && line.ends_with("ok");
        assert!(results.lines().any(has_passed), "nothing of {module} ran: {results}");
    }
}
