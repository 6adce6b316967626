//! The architecture: a module imports only from lower layers, and few may touch the system.
//! The C API uses only what a Rust user can.

#[cfg(feature = "pjrt")]
mod support;

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. Only in the lowest layer may modules import one another.
const LAYERS: &[&[&str]] = &[
    &["array", "episode_record", "error", "files", "host_kernels", "os", "random", "settings"],
    &["hlo", "mcts", "pack", "pjrt", "ring", "shard"],
    &["games", "go", "spmd"],
    &["device_kernels"],
    &["model"],
    &["run"],
    &["agent", "zero"],
    &["bin", "ffi"],
];

/// Words, and the only modules that may use them.
const RESERVED: &[(&str, &[&str])] = &[
    ("libc", &["os"]),
    ("memmap2", &["os"]),
    ("pjrt_sys", &["pjrt"]),
    ("unsafe", &["ffi", "host_kernels", "os", "pjrt", "ring"]),
];

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

/// The top-level module of a source file, and how many `super`s lead from it to the crate's root.
fn module_of(path: &str) -> (String, usize) {
    let parts: Vec<_> = path.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect();
    match parts[..] {
        ["src", module, ..] => (module.to_owned(), parts.len() - 1),
        ["kernels", place, ..] => (format!("{place}_kernels"), parts.len() - 1),
        _ => (parts[0].to_owned(), parts.len()),
    }
}

/// The words and signs of Rust source, without its comments and literals.
fn tokens(mut source: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let past = |text: &str, end: &str| text.find(end).map_or(text.len(), |at| at + end.len());
    let mut tokens = Vec::new();
    while let Some(first) = source.chars().next() {
        let word = &source[..source.find(|c| !is_word(c)).unwrap_or(source.len())];
        let after_hashes = source[word.len()..].trim_start_matches('#');
        let length = if source.starts_with("//") {
            past(source, "\n")
        } else if source.starts_with("/*") {
            past(source, "*/")
        } else if matches!(word, "r" | "br" | "cr") && after_hashes.starts_with('"') {
            let quote = source.len() - after_hashes.len();
            quote + 1 + past(&after_hashes[1..], &format!("\"{}", &source[word.len()..quote]))
        } else if first == '"' {
            let mut escaped = true;
            1 + source
                .find(|c| {
                    !std::mem::replace(&mut escaped, false) && {
                        escaped = c == '\\';
                        c == '"'
                    }
                })
                .expect("a closing quote")
        } else if let Some(quote) = ["'\"'", "'\\\"'"].iter().find(|q| source.starts_with(**q)) {
            quote.len()
        } else {
            let length =
                if source.starts_with("::") { 2 } else { word.len().max(first.len_utf8()) };
            tokens.extend((!first.is_whitespace()).then_some(&source[..length]));
            length
        };
        source = &source[length..];
    }
    tokens
}

/// The first name of each path in `a::b` or `{a::b, c}`.
fn first_names<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    if tokens[0] != "{" {
        return vec![tokens[0]];
    }
    let (mut names, mut depth) = (Vec::new(), 0);
    for pair in tokens.windows(2) {
        depth += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
        match (depth, pair[0]) {
            (0, _) => break,
            (1, "{" | ",") => names.push(pair[1]),
            _ => {}
        }
    }
    names
}

fn violations(path: &str, source: &str) -> Vec<String> {
    let (module, depth) = module_of(path);
    let Some(own_layer) = layer(&module) else {
        return vec![format!("{path}: give `{module}` a layer in tests/layers.rs")];
    };
    let tokens = tokens(source);
    let mut found = Vec::new();
    for (word, owners) in RESERVED {
        if tokens.contains(word) && !owners.contains(&&*module) {
            found.push(format!("{path}: `{word}` belongs only in {}", owners.join(", ")));
        }
    }
    let up_to_root = ["super", "::"].repeat(depth);
    for start in 0..tokens.len() {
        let rest = &tokens[start..];
        let from_root = rest.strip_prefix(&["crate", "::"]).or(rest.strip_prefix(&*up_to_root));
        for other in from_root.map(first_names).unwrap_or_default() {
            let too_high = layer(other).is_some_and(|layer| layer >= own_layer.max(1));
            // In the command, `crate` is the command itself.
            if too_high && other != module && module != "bin" {
                found.push(format!("{path}: `{module}` may not import `{other}`"));
            }
        }
    }
    found
}

fn rust_files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn the_crate_keeps_to_its_layers() {
    let files = ["src", "kernels", "ffi"].map(rust_files).concat();
    assert!(files.iter().any(|path| path.ends_with("src/ring/mod.rs")));
    let found: Vec<_> = (files.iter().filter(|path| *path != Path::new("src/lib.rs")))
        .flat_map(|path| violations(path.to_str().unwrap(), &fs::read_to_string(path).unwrap()))
        .collect();
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn a_recipes_trainer_does_not_import_its_setup() {
    for recipe in ["agent", "zero"] {
        let source = fs::read_to_string(format!("src/{recipe}/trainer.rs")).unwrap();
        assert!(!tokens(&source).contains(&"setup"), "{recipe}");
    }
}

#[test]
fn the_root_offers_no_way_around_the_layers() {
    let source = fs::read_to_string("src/lib.rs").unwrap();
    let tokens = tokens(&source);
    let exported: Vec<_> = tokens.windows(2).filter(|pair| pair[0] == "use").collect();
    assert!(!exported.is_empty());
    for pair in exported {
        assert_eq!(layer(pair[1]), Some(0), "src/lib.rs re-exports from `{}`", pair[1]);
    }
}

#[test]
fn each_kind_of_violation_is_caught() {
    for (path, source, complaint) in [
        ("src/hlo/ops.rs", "use crate::pjrt::Client;", "`hlo` may not import `pjrt`"),
        ("src/ring/mod.rs", "use crate::{os::{a, b}, pack::Plan};", "may not import `pack`"),
        ("src/pack/plan.rs", "fn f() { super::super::model::load() }", "may not import `model`"),
        ("src/files/mod.rs", "use super::ring;", "`files` may not import `ring`"),
        ("kernels/host/sum.rs", "type T = crate::hlo::Tensor;", "`host_kernels` may not"),
        ("kernels/device/mod.rs", "use crate::run;", "`device_kernels` may not"),
        ("src/agent/mod.rs", "use crate::zero;", "`agent` may not import `zero`"),
        ("src/ring/mod.rs", "use memmap2::Mmap;", "`memmap2` belongs only in os"),
        ("src/bin/keepfed/main.rs", "f(\"\\\\\", libc::SIGINT, \"\")", "`libc` belongs"),
        ("src/model/mod.rs", "f('\"', r#\"\"\"#, unsafe { g() })", "`unsafe` belongs"),
        ("src/new.rs", "", "give `new` a layer"),
    ] {
        let found = violations(path, source);
        assert!(matches!(&found[..], [one] if one.contains(complaint)), "{source}: {found:?}");
    }
    let harmless = "use crate::{Error, os::{pack, run}}; // crate::run\nf(\"\\\" unsafe libc\");";
    assert_eq!(violations("src/hlo/mod.rs", harmless), [""; 0]);
}

/// The compiler's errors for `ffi` and `extra` in a crate whose root has only keepfed's public
/// items. That crate is never linked, so its `kf_` symbols do not meet keepfed's own.
#[cfg(feature = "pjrt")]
fn errors_outside_the_crate(extra: &str) -> Vec<String> {
    use std::process::Command;

    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("outside.rs");
    let ffi = fs::canonicalize("ffi/mod.rs").unwrap();
    fs::write(&root, format!("use keepfed::*;\n#[path = {ffi:?}]\nmod ffi;\n{extra}")).unwrap();

    let archive = support::archive();
    let mut rustc = Command::new("rustc");
    rustc.arg(&root).arg("--out-dir").arg(folder.path()).arg("-L").arg(archive.with_file_name(""));
    rustc.args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "--cap-lints=allow"]);
    rustc.args(["--error-format=short", r#"--cfg=feature="pjrt""#]);
    rustc.arg(format!("--extern=keepfed={}", archive.with_extension("rlib").display()));
    // There may be several builds of a dependency. The archive's objects are named after its own.
    let objects = Command::new("ar").arg("t").arg(&archive).output().unwrap().stdout;
    let objects = String::from_utf8(objects).unwrap();
    for name in ["serde", "serde_json"] {
        let mut builds = objects.lines().filter_map(|object| object.split('.').next());
        let build = builds.find(|build| build.starts_with(&format!("{name}-"))).unwrap();
        let library = archive.with_file_name(format!("lib{build}.rlib"));
        rustc.arg(format!("--extern={name}={}", library.display()));
    }
    let output = rustc.env("CARGO_PKG_VERSION", env!("CARGO_PKG_VERSION")).output().unwrap();
    let mut errors =
        Vec::from_iter(str::from_utf8(&output.stderr).unwrap().lines().map(str::to_owned));
    assert_eq!(output.status.success(), errors.is_empty(), "{errors:?}");
    errors.retain(|error| !error.starts_with("error: aborting"));
    errors
}

#[test]
#[cfg(feature = "pjrt")]
fn the_c_api_compiles_outside_the_crate() {
    let errors = errors_outside_the_crate("");
    assert!(errors.is_empty(), "ffi needs more than public items:\n{}", errors.join("\n"));
}

#[test]
#[cfg(feature = "pjrt")]
fn private_items_methods_and_fields_do_not_compile_there() {
    let errors = errors_outside_the_crate(
        "fn item(_: &crate::go::View) {}
         fn method(ring: &crate::ring::Ring) { ring.file(); }
         fn field(device: &crate::pjrt::Device) { &device.place; }",
    );
    for name in ["`View`", "`file`", "`place`"] {
        let is_refused = errors.iter().any(|it| it.contains(name) && it.contains("is private"));
        assert!(is_refused, "{name}: {errors:?}");
    }
}

/// The names of the items, fields and re-exports in `source` that are `#[doc(hidden)]`.
fn hidden_names(source: &str) -> Vec<&str> {
    const KEYWORDS: [&str; 10] =
        ["const", "enum", "fn", "mod", "pub", "static", "struct", "trait", "type", "unsafe"];
    let tokens = tokens(source);
    let mut names = Vec::new();
    for start in 0..tokens.len() {
        let Some(rest) = tokens[start..].strip_prefix(&["doc", "(", "hidden", ")"]) else {
            continue;
        };
        let item = &rest[rest.iter().position(|&token| token == "pub").expect("a public item")..];
        if item[1] == "use" {
            let pairs = item.windows(2).take_while(|pair| pair[0] != ";");
            let ends = pairs.filter(|pair| [",", "}", ";"].contains(&pair[1]));
            names.extend(ends.map(|pair| pair[0]).filter(|name| !["}", ","].contains(name)));
        } else {
            names.extend(item.iter().find(|token| !KEYWORDS.contains(token)));
        }
    }
    names
}

/// Whether `source` imports `name` or has it after `::` or `.`. The compiler lets hidden items
/// through, so they are known by name alone.
fn uses(source: &str, name: &str) -> bool {
    let tokens = tokens(source);
    let mut imports = tokens.split(|&token| token == ";").filter_map(|statement| {
        Some(&statement[statement.windows(2).position(|pair| pair == ["use", "crate"])?..])
    });
    imports.any(|import| import.contains(&name))
        || tokens.windows(2).any(|pair| ["::", "."].contains(&pair[0]) && pair[1] == name)
}

#[test]
fn the_c_api_uses_nothing_that_the_docs_hide() {
    let read = |path: &PathBuf| (path.display().to_string(), fs::read_to_string(path).unwrap());
    let ffi = Vec::from_iter(rust_files("ffi").iter().map(read));
    for (path, source) in rust_files("src").iter().map(read) {
        let (module, _) = module_of(&path);
        for name in hidden_names(&source) {
            for (user, code) in &ffi {
                let is_used = uses(code, name) && (module == "lib" || uses(code, &module));
                assert!(!is_used, "{user} uses `{name}`, which {path} hides");
            }
        }
    }
}

#[test]
fn hidden_names_and_their_uses_are_found() {
    let source = "#[doc(hidden)] #[cfg(a)] pub use b::{c::D, E,}; pub fn shown() {}
        impl F { #[doc(hidden)] pub const fn g() {} } #[doc(hidden)] pub mod h;";
    assert_eq!(hidden_names(source), ["D", "E", "g", "h"]);
    let user = "use crate::run::{A, D}; fn f(h: E) { a.g(); agent::i(); }";
    assert_eq!(
        ["D", "g", "i", "E", "h"].map(|name| uses(user, name)),
        [true, true, true, false, false]
    );
}
