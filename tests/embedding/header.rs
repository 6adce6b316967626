//! What `keepfed.h` declares is what the libraries export, and nothing else.

use std::collections::BTreeSet;

use super::*;

fn header() -> String {
    fs::read_to_string(source("ffi/include/keepfed.h")).unwrap()
}

/// Each function's comment, return type, name and number of parameters.
fn functions() -> Vec<(String, String, String, usize)> {
    let header = header();
    let (_, declarations) = header.split_once("extern \"C\" {").unwrap();
    let function = |paragraph: &str| {
        let (comment, code): (Vec<_>, Vec<_>) =
            paragraph.lines().partition(|it| it.starts_with("//"));
        let code = code.concat();
        let (head, parameters) = code.strip_suffix(");")?.split_once('(')?;
        let (returns, name) = head.split_at(head.rfind("kf_")?);
        let count = if parameters == "void" { 0 } else { parameters.split(',').count() };
        Some((comment.concat(), returns.trim().to_owned(), name.to_owned(), count))
    };
    let found: Vec<_> = declarations.split("\n\n").filter_map(function).collect();
    assert!(found.len() > 100);
    found
}

#[test]
fn every_call_states_ownership_and_threads() {
    for (comment, _, name, _) in functions() {
        assert!(comment.contains("Ownership: ") && comment.contains("Threads: "), "{name}");
    }
}

#[test]
fn the_libraries_export_exactly_the_header() {
    let declared: BTreeSet<_> = functions().into_iter().map(|function| function.2).collect();
    let shop = Workshop::new();
    for (library, table) in [("libkeepfed.a", "--extern-only"), ("libkeepfed.so", "--dynamic")] {
        let library = shop.prefix.path().join("lib").join(library);
        let symbols = run(Command::new("nm").args([table, "--defined-only"]).arg(library));
        let names = symbols.lines().filter_map(|line| Some(line.split(' ').nth(2)?.to_owned()));
        assert_eq!(names.collect::<BTreeSet<_>>(), declared);
    }
}

/// A hash of the header's structs and callback types, without their order, comments and spacing.
fn layout_fingerprint(shop: &Workshop, header: &str) -> String {
    let code = |paragraph: &str| {
        let lines = paragraph.lines().filter(|line| !line.trim_start().starts_with("//"));
        Vec::from_iter(lines.flat_map(str::split_whitespace)).join(" ")
    };
    let is_layout = |code: &String| {
        code.starts_with("typedef struct") && code.contains('{')
            || code.starts_with("typedef") && code.contains("(*")
    };
    let layouts: BTreeSet<_> = header.split("\n\n").map(code).filter(is_layout).collect();
    let file = shop.write("layouts", Vec::from_iter(layouts).join("\n"));
    run(Command::new("sha256sum").arg(file))[..16].to_owned()
}

#[test]
fn the_soname_changes_when_a_layout_does() {
    let shop = Workshop::new();
    let sonames = fs::read_to_string(source("ffi/packaging/sonames.txt")).unwrap();
    let sonames = Vec::from_iter(sonames.lines().filter(|line| !line.starts_with('#')));
    let number = sonames.len() - 1;
    let fingerprint = layout_fingerprint(&shop, &header());
    assert_eq!(
        sonames[number],
        format!("{number} {fingerprint}"),
        "a layout has changed: append `{} {fingerprint}` to ffi/packaging/sonames.txt",
        number + 1
    );
    let library = shop.prefix.path().join("lib/libkeepfed.so");
    let dynamic = run(Command::new("readelf").arg("--dynamic").arg(library));
    assert!(dynamic.contains(&format!("[libkeepfed.so.{number}]")), "{dynamic}");

    for (old, new, changes_a_layout) in [
        ("size_t lane_bytes;", "size_t lane_bytes; size_t added;", true),
        ("uint32_t visits;", "uint64_t visits;", true),
        ("(*kf_log_fn)(void *context", "(*kf_log_fn)(int context", true),
        ("// Default: 1.25.", "// Default: 2.", false),
    ] {
        assert!(header().contains(old), "{old}");
        let changed = layout_fingerprint(&shop, &header().replace(old, new));
        assert_eq!(changed != fingerprint, changes_a_layout, "{new}");
    }
}

#[test]
fn an_archive_without_the_c_api_is_refused() {
    let shop = Workshop::with(tempfile::tempdir().unwrap().into());
    let mut install = shop.command(source("scripts/install.sh"));
    let output = install.arg("prefix").arg(shop.write("empty.a", "!<arch>\n")).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains("--features capi"), "{said}");
}

#[test]
fn the_static_library_asks_only_for_what_it_calls() {
    let shop = Workshop::new();
    let library = shop.prefix.path().join("lib/libkeepfed.a");
    let symbols = run(Command::new("nm").arg("--undefined-only").arg(library));
    let asks_for = |name| symbols.split_whitespace().any(|symbol| symbol == name);
    assert!(asks_for("dlopen"));
    // Rust's standard library calls it, in code that keepfed does not use.
    assert!(!asks_for("mkfifo"));
}

#[test]
#[ignore = "compiles every call twice under AddressSanitizer"]
fn outside_every_call_takes_null_for_an_error_in_c_and_in_cpp() {
    let call = |(_, returns, name, count): (_, String, String, usize)| {
        let call = format!("{name}({})", vec!["0"; count].join(", "));
        match (&returns[..], &name[..]) {
            // No games are no error.
            (_, "kf_go_write_planes") => String::new(),
            ("enum kf_status", _) => format!("if ({call} != KF_INVALID) puts(\"{name}\");\n"),
            _ => format!("{call};\n"),
        }
    };
    let calls: String = functions().into_iter().map(call).collect();
    assert!(calls.contains("if (kf_ring_open(0, 0)"));
    let program =
        format!("#include <keepfed.h>\n#include <stdio.h>\nint main(void) {{\n{calls}}}\n");
    let shop = Workshop::new();
    for name in ["nulls.c", "nulls.cpp"] {
        assert_eq!(run(&mut shop.build(&shop.write(name, &program), "keepfed", &[])), "");
    }
}

#[test]
fn it_links_beside_another_rust_library() {
    let shop = Workshop::new();
    let other = "#[no_mangle] pub extern \"C\" fn catches() -> bool {
        std::panic::catch_unwind(|| panic!(\"{}\", String::from(\"its own\"))).is_err()
    }";
    let mut rustc = Command::new("rustc");
    run(rustc
        .arg("--crate-type=staticlib")
        .arg(shop.write("other.rs", other))
        .arg("-o")
        .arg(shop.path("other.a")));
    let program = "#include <keepfed.h>\n_Bool catches(void);
        int main(void) { return kf_ring_open(\"\", 0) != KF_INVALID || !catches(); }\n";
    let flags = ["-Wl,--whole-archive", "other.a", "-Wl,--no-whole-archive"];
    let output =
        shop.build(&shop.write("both.c", program), "keepfed-static", &flags).output().unwrap();
    // Its panic is printed, so keepfed's quiet hook is keepfed's alone.
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("its own"));
}
