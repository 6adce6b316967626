#!/bin/bash
# Installs the peers, times keepfed against each, and writes target/peers.json and target/limits.json.
# Usage: benches/peers/run.sh [ring] [pack] [search] [dispatch] [train] [decode]
# HISTOGRAM names a table of lengths and counts, in place of a synthetic one. With
# KEEPFED_SHARED_DIR, it defaults to Wikipedia's.
set -euo pipefail
shared=${KEEPFED_SHARED_DIR:+$KEEPFED_SHARED_DIR/data/lengths/wikipedia_512.tsv}
HISTOGRAM=${HISTOGRAM:-$shared}
export HISTOGRAM=${HISTOGRAM:+$(realpath "$HISTOGRAM")}
[ -n "$HISTOGRAM" ] || echo "No HISTOGRAM is given, so lengths are seeded and synthetic" >&2
cd "$(dirname "$0")/../.."
here=benches/peers work=$PWD/target/peers
export OURS=$work/release/keepfed-peers
[ $# -gt 0 ] || set -- ring pack search dispatch train decode

cargo build --release --locked --manifest-path $here/Cargo.toml --target-dir "$work"
cargo build --release --locked --features cli --target-dir target
target/release/keepfed plugin install cpu >/dev/null
torch=$(scripts/python.sh torch)
python=$work/python/bin/python
if ! cmp -s $here/requirements.txt "$work/python/requirements.txt"; then
    echo "Installing the peers into target/peers/python" >&2
    "${PYTHON:-$torch}" -m venv --clear "$work/python"
    "$python" -m pip install --quiet --disable-pip-version-check --no-deps -r $here/requirements.txt || {
        echo "Tunix needs Python 3.12; set PYTHON to its path" >&2
        exit 1
    }
    cp $here/requirements.txt "$work/python/"
fi

# For the peers that allocate their results: glibc keeps freed memory, so those cost no page faults.
keeping() { MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=40000000000 "$@"; }

search() {
    $here/leela_zero.sh "$work/leela-zero" >&2
    scripts/setup.sh python >&2
    local wheel=$work/open_spiel
    if [ ! -e "$wheel/pyspiel.so" ]; then
        python3 -m venv "$work/system"
        "$work/system/bin/pip" install --quiet --disable-pip-version-check --no-deps \
            --target "$wheel" open_spiel==2.0.2 >&2
    fi
    # The library is a Python module too, and that part of it is never called.
    # shellcheck disable=SC2046 # a list of flags
    c++ -O3 -march=native -std=c++20 -w -DNDEBUG $here/open_spiel.cc -o "$work/peer" \
        -I"$wheel" -I"$wheel/open_spiel/abseil-cpp" -I"$wheel/open_spiel/json/include" \
        "$wheel/pyspiel.so" -Wl,--allow-shlib-undefined \
        $(python3-config --embed --ldflags | sed 's/-lpython/-Wl,--no-as-needed &/')
    "$python" $here/search.py "$work" target/release/keepfed
}

for part in "$@"; do
    case $part in
    ring) "$OURS" ring ;;
    pack) keeping "$python" $here/pack.py ;;
    search) search ;;
    dispatch) "$torch" $here/dispatch.py ;;
    train | decode) keeping "$torch" $here/model.py "$part" ;;
    *) echo "no comparison is called $part" >&2 && exit 2 ;;
    esac >"$work/$part.json"
done
"$OURS" limits >target/limits.json
(cd "$work" && "$python" "$OLDPWD/$here/table.py" "${@/%/.json}") >target/peers.json
