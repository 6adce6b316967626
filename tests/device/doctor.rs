//! `keepfed doctor`.

use std::process::Command;
use std::time::Duration;

use keepfed::run::Doctor;
use serde_json::Value;

use crate::support::{QUICK_COMPILE, keepfed};

/// Whether it succeeds, and its findings.
fn doctor(command: &mut Command) -> (bool, Vec<Value>) {
    let output =
        command.args(["doctor", "--json"]).env("XLA_FLAGS", QUICK_COMPILE).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["passed"], output.status.success());
    (output.status.success(), report["checks"].as_array().unwrap().clone())
}

fn failures(findings: &[Value]) -> Vec<&str> {
    let failed = findings.iter().filter(|it| it["passed"] == false);
    failed.map(|it| it["check"].as_str().unwrap()).collect()
}

#[test]
fn the_cpu_plugin_passes_every_check() {
    let (passed, findings) = doctor(&mut keepfed());
    assert!(passed && findings.len() == 14, "{findings:#?}");
    assert_eq!(findings.iter().filter(|it| it["flops"].as_f64() > Some(0.0)).count(), 2);
}

#[test]
fn a_failed_device_fails_what_uses_it_and_nothing_else() {
    let list = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&list, "1").unwrap();
    let (passed, findings) = doctor(keepfed().env("KEEPFED_FAILED_DEVICES", list.path()));
    assert!(!passed);
    assert_eq!(failures(&findings), ["transfer", "collective", "training step", "sampling step"]);
    let transfer = findings[1].to_string();
    assert!(transfer.contains("device 1") && transfer.contains("device.ids"), "{transfer}");
}

#[test]
fn a_missing_plugin_is_the_only_finding_and_names_the_command() {
    let cache = tempfile::tempdir().unwrap();
    let (_, findings) = doctor(keepfed().env_clear().env("KEEPFED_CACHE", cache.path()));
    assert!(failures(&findings) == ["plugin"] && findings.len() == 1);
    assert!(findings[0]["detail"].as_str().unwrap().contains("keepfed plugin install cpu"));
}

#[test]
fn a_check_that_crashes_or_hangs_is_a_finding_and_the_others_still_run() {
    // Each child passes one check, and ends badly in the next.
    let passing = r#"echo '{"check": "any", "passed": true, "detail": ""}'"#;
    let script = format!(
        "read request; {passing}; case $request in *'\"first\":2'*) echo NCCL WARN y; exec sleep 600;; esac
         echo 'F0000 Check failed: x'; kill -SEGV $$"
    );
    let shell = || {
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]);
        shell
    };
    let findings = Doctor::new(shell, Duration::from_secs(5)).examine("cpu", |_| Ok(())).unwrap();
    assert!(findings.iter().map(|it| it.passed).eq((0..14).map(|at| at % 2 == 0)), "{findings:#?}");
    assert!(
        findings[1].detail.contains("SIGSEGV") && findings[1].detail.contains("Check failed: x")
    );
    assert!(
        findings[3].check == "training step"
            && findings[3].detail.contains("within 5 s\nNCCL WARN y")
    );
}

#[test]
#[ignore = "needs the CUDA plugin, and a C compiler"]
fn outside_a_missing_driver_or_library_is_named_with_what_helps() {
    let folder = tempfile::tempdir().unwrap();
    let cuda = keepfed::pjrt::plugins::locate(Some("cuda")).unwrap();
    // The plugin with nothing beside it. The loader takes these files before the system's.
    let alone = folder.path().join("jax_plugins/xla_cuda12/xla_cuda_plugin.so");
    std::fs::create_dir_all(alone.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(cuda, &alone).unwrap();
    let [driver, runtime] = ["libcuda.so.1", "libcudart.so.12"].map(|it| folder.path().join(it));
    for library in [&driver, &runtime] {
        std::fs::write(library, "no library").unwrap();
    }
    let said = || {
        let mut command = keepfed();
        command.env("KEEPFED_PLUGIN", &alone).env("LD_LIBRARY_PATH", folder.path());
        doctor(&mut command).1[0]["detail"].as_str().unwrap().to_owned()
    };
    assert!(said().contains("no NVIDIA driver"), "{}", said());

    let empty =
        Command::new("cc").args(["-shared", "-x", "c", "/dev/null", "-o"]).arg(&driver).status();
    assert!(empty.unwrap().success());
    let said = said();
    assert!(
        said.contains("needs libcudart.so.12") && said.contains("keepfed plugin install cuda"),
        "{said}"
    );
}
