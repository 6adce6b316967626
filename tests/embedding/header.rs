//! What `keepfed.h` declares is what the libraries export, and nothing else.

use std::collections::BTreeSet;

use super::*;

/// Each function's comment, return type, name and number of parameters.
fn functions() -> Vec<(String, String, String, usize)> {
    let header = fs::read_to_string(source("ffi/include/keepfed.h")).unwrap();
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
