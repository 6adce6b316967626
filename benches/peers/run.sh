#!/bin/bash
# Installs the peers, times keepfed against each, and writes target/peers.json and target/limits.json.
# Usage: benches/peers/run.sh [grpo] [decode] [train] [leela] [katago] [ring] [pack] [search] [dispatch] [reward]
# With no part, it runs all but `reward`, and starts a new list. Named parts replace their own rows.
# For `reward`, SEEDS replaces "1 2 3", and TRL_PRECISION (float32 or bfloat16-autocast) saves
# the trial of both on the first seed.
# HISTOGRAM names a table of lengths and counts, in place of a synthetic one. With
# KEEPFED_SHARED_DIR, it defaults to Wikipedia's.
set -euo pipefail
default_parts=(grpo decode train leela katago ring pack search dispatch)
all_parts=("${default_parts[@]}" reward)
for part in "$@"; do
    [[ " ${all_parts[*]} " == *" $part "* ]] ||
        { echo "no comparison is called $part; there are: ${all_parts[*]}" >&2 && exit 2; }
done

shared=${KEEPFED_SHARED_DIR:+$KEEPFED_SHARED_DIR/data/lengths/wikipedia_512.tsv}
HISTOGRAM=${HISTOGRAM:-$shared}
export HISTOGRAM=${HISTOGRAM:+$(realpath "$HISTOGRAM")}
[ -n "$HISTOGRAM" ] || echo "No HISTOGRAM is given, so lengths are seeded and synthetic" >&2
cd "$(dirname "$0")/../.."
here=$PWD/benches/peers
work=$PWD/target/peers
results=$work/results
export OURS=$work/release/keepfed-peers
export KEEPFED=$PWD/target/release/keepfed
export HF_HUB_DISABLE_PROGRESS_BARS=1

cargo build --release --locked --manifest-path "$here/Cargo.toml" --target-dir "$work"
cargo build --release --locked --features cli --target-dir target
"$KEEPFED" plugin install cpu >/dev/null
python=$(scripts/python.sh peers)

# For the peers that allocate their results: glibc keeps freed memory, so those cost no page faults.
keeping() { MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=40000000000 "$@"; }

# Each of these installs what only it needs, and prints its rows.
time_grpo() { keeping "$python" "$here/grpo.py" "$work/grpo"; }
time_reward() { keeping "$python" "$here/reward.py" "$work/reward"; }
time_train() { keeping "$python" "$here/train.py"; }
time_ring() { "$OURS" ring; }

time_decode() {
    local llama
    llama=$(scripts/conda.sh 'llama.cpp=9222=cpu*')
    keeping "$python" "$here/decode.py" "$llama/bin/llama-batched-bench"
}

time_leela() {
    "$here/leela_zero.sh" "$work/leela-zero" >&2
    "$python" "$here/leela_zero.py" "$work/leela-zero"
}

time_katago() {
    local katago
    katago=$(scripts/katago.sh)
    "$python" "$here/katago.py" "$katago"
}

time_pack() {
    local packers=$work/python
    if ! cmp -s "$here/requirements.txt" "$packers/requirements.txt"; then
        echo "Installing the packers into target/peers/python" >&2
        "${PYTHON:-$(scripts/python.sh torch)}" -m venv --clear "$packers"
        "$packers/bin/pip" install --quiet --disable-pip-version-check --no-deps -r "$here/requirements.txt" >&2 ||
            { echo "Tunix needs Python 3.12; set PYTHON to its path" >&2 && exit 1; }
        cp "$here/requirements.txt" "$packers/"
    fi
    keeping "$packers/bin/python" "$here/pack.py"
}

time_search() {
    scripts/setup.sh python >&2
    local wheel=$work/open_spiel
    if [ ! -e "$wheel/pyspiel.so" ]; then
        python3 -m venv "$work/system"
        "$work/system/bin/pip" install --quiet --disable-pip-version-check --no-deps \
            --target "$wheel" open_spiel==2.0.2 >&2
    fi
    # The library is a Python module too, and that part of it is never called.
    # shellcheck disable=SC2046 # a list of flags
    c++ -O3 -march=native -std=c++20 -w -DNDEBUG "$here/open_spiel.cc" -o "$work/peer" \
        -I"$wheel" -I"$wheel/open_spiel/abseil-cpp" -I"$wheel/open_spiel/json/include" \
        "$wheel/pyspiel.so" -Wl,--allow-shlib-undefined \
        $(python3-config --embed --ldflags | sed 's/-lpython/-Wl,--no-as-needed &/')
    "$python" "$here/search.py" "$work/peer"
}

time_dispatch() {
    local with_jax
    with_jax=$(scripts/python.sh torch)
    "$with_jax" "$here/dispatch.py"
}

if [ $# -eq 0 ]; then
    rm -rf "$results"
    set -- "${default_parts[@]}"
fi
mkdir -p "$results"
for part in "$@"; do
    echo "== $part, after $SECONDS s" >&2
    # A part that fails leaves the last whole list as it is.
    "time_$part" >"$results/unfinished"
    mv "$results/unfinished" "$results/$part"
    "$python" "$here/table.py" "${all_parts[@]/#/$results/}" >target/peers.json
done
"$OURS" limits >target/limits.json
