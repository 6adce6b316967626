use std::env::consts::ARCH;
use std::fs;
use std::process::{Command, Stdio};

use crate::server::{Reply, Server, run_alone};
use crate::{Scratch, assert_fails};

const KEEPFED: &str = env!("CARGO_BIN_EXE_keepfed");

fn cpu_release() -> String {
    format!("xla_cpu_pjrt-0.0.1-py3-none-manylinux_2_27_{ARCH}")
}

/// `keepfed plugin ...` in `home`, which paths in the result are relative to.
fn plugin(home: &Scratch, words: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let folder = home.path().canonicalize().unwrap().display().to_string();
    let mut command = Command::new(KEEPFED);
    command.current_dir(&folder).arg("plugin").args(words.split(' '));
    let output = run_alone(&mut command, &[variables, &[("HOME", &folder)]].concat())?;
    Ok(output.strip_prefix(&format!("{folder}/")).expect("an absolute path").to_owned())
}

#[test]
fn a_setting_comes_first_then_each_variable_then_the_cache() {
    let home = Scratch::new();
    let cached = format!(".cache/keepfed/plugins/{}/xla_cpu_pjrt.so", cpu_release());
    let order = [
        ("KEEPFED_PLUGIN", "~/own.so", "own.so"),
        ("PJRT_PLUGIN_LIBRARY_PATH", "gone:go", "go/pjrt_c_api_cuda_plugin.so"),
        ("PJRT_LIBRARY_PATH", "torch.so", "torch.so"),
        ("PJRT_NAMES_AND_LIBRARY_PATHS", "npu:first.so,rocm:second.so", "second.so"),
        ("TPU_LIBRARY_PATH", "chip.so", "chip.so"),
    ];
    for file in order.iter().map(|row| row.2).chain([&cached, "first.so", "go/libother.so"]) {
        home.write(file, "");
    }
    let mut variables = order.map(|(name, value, _)| (name, value));
    for (setting, found) in [
        ("first.so", "first.so"),
        ("./go", order[1].2),
        ("GPU", order[1].2),
        ("rocm", "second.so"),
        ("tpu", "chip.so"),
        ("cpu", &cached),
    ] {
        let result = plugin(&home, &format!("path {setting}"), &variables);
        assert_eq!(result.unwrap(), found);
    }
    let own = [("KEEPFED_PLUGIN", order[1].2)];
    assert_eq!(plugin(&home, "path cuda", &own).unwrap(), order[1].2);
    assert_eq!(plugin(&home, "path cpu", &own).unwrap(), cached);
    variables[3].1 = "rocm:second.so";
    for (index, (.., found)) in order.iter().enumerate() {
        assert_eq!(plugin(&home, "path", &variables).unwrap(), *found);
        variables[index].1 = "";
    }
    assert_eq!(plugin(&home, "path", &variables).unwrap(), cached);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_cached_libtpu_is_chosen_only_by_name() {
    let home = Scratch::new();
    let libtpu = "keepfed/plugins/libtpu-0.0.55-cp311-cp311-manylinux_2_31_x86_64/libtpu.so";
    home.write(libtpu, "");
    let variables = [("XDG_CACHE_HOME", home.path().to_str().unwrap())];
    assert_fails(plugin(&home, "path", &variables), &["keepfed plugin install cpu"]);
    assert_eq!(plugin(&home, "path tpu", &variables).unwrap(), libtpu);
}

#[test]
fn the_cuda_plugin_of_jax_is_found_by_name_unless_one_is_in_the_cache() {
    let home = Scratch::new();
    let folder = home.path().canonicalize().unwrap().display().to_string();
    let installed = |packages: &str, cuda: u32| {
        let plugin = format!("{packages}/jax_plugins/xla_cuda{cuda}/xla_cuda_plugin.so");
        home.write(&plugin, "");
        plugin
    };
    let find =
        |name, value: &str| plugin(&home, "path cuda", &[(name, &format!("{folder}/{value}"))]);
    let in_venv = installed("venv/lib/python3.12/site-packages", 12);
    assert_eq!(find("VIRTUAL_ENV", "venv").unwrap(), in_venv);
    let in_conda = installed("conda/lib/python3.13/site-packages", 13);
    assert_eq!(find("CONDA_PREFIX", "conda").unwrap(), in_conda);

    // Only Python knows of a user's own packages.
    let path = std::env::var("PATH").unwrap();
    let python = [("PATH", &*path), ("PYTHONUSERBASE", &format!("{folder}/user"))];
    let mut asking = Command::new("python3");
    let own = run_alone(asking.args(["-m", "site", "--user-site"]), &python).unwrap();
    let in_own = installed(own.strip_prefix(&format!("{folder}/")).unwrap(), 12);
    assert_eq!(plugin(&home, "path cuda", &python).unwrap(), in_own);

    // Python also looks in the working folder, which may be anyone's.
    installed(".", 13);
    assert_eq!(plugin(&home, "path cuda", &python).unwrap(), in_own);
    let release = format!("jax_cuda12_pjrt-0.10.2-py3-none-manylinux_2_27_{ARCH}");
    let cached = installed(&format!(".cache/keepfed/plugins/{release}"), 12);
    assert_eq!(find("VIRTUAL_ENV", "venv").unwrap(), cached);
}

#[test]
fn a_missing_or_unclear_plugin_says_what_to_do() {
    let home = Scratch::new();
    home.write("both/pjrt_plugin_cpu.so", "");
    home.write("both/libtpu.so", "");
    let path = |variable| plugin(&home, "path", &[variable]);
    assert_fails(
        path(("KEEPFED_PLUGIN", "cuda")),
        &["KEEPFED_PLUGIN", "keepfed plugin install cuda"],
    );
    assert_fails(path(("KEEPFED_PLUGIN", "cup")), &["`cup`", "cpu, tpu, cuda"]);
    assert_fails(path(("TPU_LIBRARY_PATH", "gone.so")), &["TPU_LIBRARY_PATH: gone.so: no such"]);
    assert_fails(path(("PJRT_PLUGIN_LIBRARY_PATH", "both")), &["several", "libtpu.so"]);
    assert_fails(plugin(&home, "path ./", &[]), &["holds no PJRT plugin"]);
}

#[test]
fn a_password_reaches_the_index_without_its_escapes() {
    // The Base64 of `me:a=b/c`.
    let server = Server::start(|request| match &*request.headers["authorization"] {
        "Basic bWU6YT1iL2M=" => Reply::status(404),
        _ => Reply::status(401),
    });
    let index = server.url.replace("//", "//me:a=b%2Fc@");
    assert_fails(
        plugin(&Scratch::new(), "install cpu", &[("PIP_INDEX_URL", &index)]),
        &["404 Not"],
    );
}

#[test]
fn a_wheel_with_the_wrong_hash_is_not_installed() {
    let wheel = format!("{}.whl", cpu_release());
    let page = format!(r#"<a href="old.whl">old</a><a href="../../f/{wheel}#sha256=0">new</a>"#);
    let server = Server::start(move |request| match &*request.path {
        "/pypi/simple/xla-cpu-pjrt/" => Reply::file(request, &page),
        path if path.starts_with("/pypi/f/") => Reply::file(request, "something else"),
        _ => Reply::status(404),
    });
    let home = Scratch::new();
    let index = server.url.replace("//", "//me:secret@") + "/pypi/simple/";

    let result = plugin(&home, "install cpu", &[("PIP_INDEX_URL", &index), ("KEEPFED_CACHE", "c")]);

    assert!(!format!("{result:?}").contains("secret"));
    assert_fails(result, &[&wheel, "checksum", "deleted"]);
    assert_eq!(server.downloads(&wheel)[0].headers["authorization"], "Basic bWU6c2VjcmV0");
    let left = fs::read_dir(home.path().join("c/plugins").join(cpu_release())).unwrap();
    assert_eq!(left.map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(), [".lock"]);
}

#[test]
fn an_index_that_cannot_serve_the_wheel_is_named() {
    let server = Server::start(|request| match request.path.split('/').nth(1).unwrap() {
        "empty" => Reply::file(request, "<html></html>"),
        "loop" => Reply::status(302).with("location", &request.path),
        status => Reply::status(status.parse().unwrap()),
    });
    let install = |url: &str| plugin(&Scratch::new(), "install cpu", &[("PIP_INDEX_URL", url)]);
    for (path, parts) in [
        ("404", ["404 Not Found", "PIP_INDEX_URL"]),
        ("401", ["401 Unauthorized", "PIP_INDEX_URL"]),
        ("empty", ["not listed", "PIP_INDEX_URL"]),
        ("loop", ["too many redirects", &server.url]),
        ("503", ["503 Service Unavailable; trying again", "gave up after 5 tries"]),
    ] {
        assert_fails(install(&format!("{}/{path}", server.url)), &parts);
    }
    assert_eq!(server.downloads("/404/xla-cpu-pjrt/").len(), 1);
    assert_eq!(server.downloads("/503/xla-cpu-pjrt/").len(), 5);
    assert_fails(install("my index"), &["PIP_INDEX_URL: not an address"]);
}

#[test]
fn requests_go_through_the_proxy_unless_it_is_waived() {
    let (proxy, index) =
        (Server::start(|_| Reply::status(403)), Server::start(|_| Reply::status(404)));
    let install = |waived| {
        let variables =
            [("PIP_INDEX_URL", &*index.url), ("http_proxy", &proxy.url), ("NO_PROXY", waived)];
        plugin(&Scratch::new(), "install cpu", &variables)
    };
    assert_fails(install("127.0.0.1"), &["404"]);
    assert!(proxy.requests().is_empty());
    assert_fails(install(""), &["403"]);
    assert_eq!(index.requests().len(), 1);
}

#[test]
#[ignore = "downloads the CPU plugin"]
fn outside_two_installs_at_once_fetch_the_real_plugin_once() {
    let cache = Scratch::new();
    let start = || {
        let mut command = Command::new(KEEPFED);
        command.args(["plugin", "install", "cpu"]).env("KEEPFED_CACHE", cache.path());
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let outputs = [start(), start()].map(|child| child.wait_with_output().unwrap());

    assert!(outputs.iter().all(|output| output.status.success()), "{outputs:?}");
    let fetched =
        outputs.iter().filter(|o| String::from_utf8_lossy(&o.stderr).contains("Downloading"));
    assert_eq!(fetched.count(), 1);
    let folder = cache.path().join("plugins").join(cpu_release());
    assert!(fs::read(folder.join("xla_cpu_pjrt.so")).unwrap().starts_with(b"\x7fELF"));
    assert_eq!(fs::read_dir(folder).unwrap().count(), 2, "the plugin and the lock");
}

/// With an empty library for a driver, the plugin gets as far as asking that for its GPUs.
#[test]
#[ignore = "downloads 2 GB"]
fn long_a_whole_cuda_install_has_every_library_that_is_loaded() {
    let cache = Scratch::new();
    let keepfed = |words: &str| {
        let mut command = Command::new(KEEPFED);
        command.args(words.split(' ')).env("KEEPFED_CACHE", cache.path());
        command.env("LD_LIBRARY_PATH", cache.path()).env("LD_DEBUG", "files").output().unwrap()
    };
    assert!(keepfed("plugin install cuda --whole").status.success());
    let mut empty = Command::new("cc");
    empty.args(["-shared", "-x", "c", "/dev/null", "-o"]).arg(cache.path().join("libcuda.so.1"));
    assert!(empty.status().unwrap().success());

    let said = String::from_utf8_lossy(&keepfed("devices --plugin cuda").stderr).into_owned();
    let loaded = Vec::from_iter(said.lines().filter(|line| line.contains("calling init")));
    for library in ["cudart", "nvrtc", "nvJitLink", "cublasLt", "cublas", "nccl", "cudnn"] {
        let is_it =
            |line: &&str| line.contains("/nvidia/") && line.contains(&format!("/lib{library}.so"));
        assert!(loaded.iter().any(is_it), "{library}: {loaded:#?}");
    }

    // The plugin checks its options before that.
    let refusal = |options: &str| {
        let run =
            format!("run_dir={}/run --set learner.device.plugin=cuda", cache.path().display());
        let output = keepfed(&format!(
            "train examples/lookup.toml --set {run} --set learner.device.options={options}"
        ));
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        said.lines().find(|line| line.starts_with("keepfed: ")).unwrap().to_owned()
    };
    assert!(refusal("{preallocate=1}").contains("preallocate"));
    let taken = refusal("{visible_devices=[0],memory_fraction=1,node_id=0,num_nodes=1}");
    assert!(taken.contains("PJRT_Client_Create") && !taken.contains("ption"), "{taken}");
    assert_eq!(taken, refusal("{}"));
}
