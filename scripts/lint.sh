#!/bin/bash
# Runs every check that is not a test, and reports all that fail. With --format, only formats.
set -euo pipefail
cd "$(dirname "$0")/.."

git rev-parse --git-dir >/dev/null
sources() { git ls-files --cached --others --exclude-standard -- "$@"; }

failed=()
check() {
    echo "+ $*" >&2
    "$@" || failed+=("$*")
}

# The crates that keepfed itself names, in a build with the given flags, must be exactly these.
dependencies_are() {
    local expected=$1 found
    shift
    found=$(cargo tree --locked --edges normal,build --depth 1 --prefix none "$@" |
        sed '1d; s/ .*//' | LC_ALL=C sort -u | paste -sd ' ')
    [ "$found" = "$expected" ] || { echo "the dependencies are: $found" >&2 && false; }
}

# The Makefile picks ignored tests by name, so one with any other name would never run, and
# one with `tpu_` further on would run only beside libtpu.
ignored_tests_are_run() {
    local files
    mapfile -t files < <(sources '*.rs')
    awk '/^ *#\[ignore/ { ignored = 1 }
        ignored && /^ *fn / {
            if ($2 !~ /^(outside|shared|long|tpu)_/ || $2 ~ /.tpu_/) { print FILENAME ":" FNR ": " $0; bad = 1 }
            ignored = 0
        }
        END { exit bad }' "${files[@]}"
}

# With the kernels that only programs call. pjrt-sys reads C headers, so it needs that target's.
compiles_for_aarch64() {
    local target=aarch64-unknown-linux-gnu
    scripts/setup.sh aarch64 && rustup target add $target &&
        BINDGEN_EXTRA_CLANG_ARGS_aarch64_unknown_linux_gnu=-I/usr/aarch64-linux-gnu/include \
            cargo clippy --locked --target $target --features capi -- -D warnings
}

cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
python=$(scripts/python.sh lint)
mapfile -t other_packages < <(sources '*/Cargo.toml')

if [ "${1:-}" = --format ]; then
    for manifest in Cargo.toml "${other_packages[@]}"; do
        cargo fmt --manifest-path "$manifest"
    done
    exec "$python" -m ruff format
fi

for manifest in Cargo.toml "${other_packages[@]}"; do
    check cargo fmt --manifest-path "$manifest" --check
done
check "$python" -m ruff check
check "$python" -m ruff format --check
# A folder at a time, because scripts in different folders may share a name.
while read -r folder; do
    check "$python" -m mypy "$folder"/*.py
done < <(sources '*.py' ':!:tests/' ':!:*/tests/*' ':!:ffi/python/keepfed/' | xargs -r -d '\n' dirname | sort -u)

check "$python" -m mypy --strict ffi/python/keepfed

check scripts/header.sh --check
check ignored_tests_are_run
check dependencies_are "libc memmap2" --no-default-features --features capi
check dependencies_are "libc memmap2 pjrt-sys prost safetensors serde serde_json" --features capi

# The C API uses only public items, so a build with it lints all that the build without it has.
check cargo build --locked --no-default-features
check cargo clippy --locked --all-targets --no-default-features --features capi -- -D warnings
check cargo clippy --locked --all-targets --features capi -- -D warnings
check compiles_for_aarch64
check cargo clippy --locked --all-targets --features cli,capi -- -D warnings
check env RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --features cli,capi
check env RUSTFLAGS="--cfg loom" cargo clippy --locked --no-default-features \
    --target-dir target/loom --test ring -- -D warnings
for manifest in "${other_packages[@]}"; do
    check cargo clippy --manifest-path "$manifest" --target-dir target/lint --all-targets -- -D warnings
done

if [ ${#failed[@]} -gt 0 ]; then
    printf 'FAILED: %s\n' "${failed[@]}" >&2
    exit 1
fi
