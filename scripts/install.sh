#!/bin/sh
# Installs the C and C++ library. With DESTDIR, the files go under it, for a package.
# Usage: scripts/install.sh PREFIX [--core-only | ARCHIVE]
#   --core-only  only what needs no device, so that the build needs neither libclang nor protoc
#   ARCHIVE      a libkeepfed.a that cargo has built with --features capi, as for another profile
set -eu
[ -n "${1:-}" ] || { echo "usage: $0 PREFIX [--core-only | ARCHIVE]" >&2 && exit 2; }
prefix=$(realpath -ms -- "$1")
root=$(realpath -ms -- "${DESTDIR:-}$prefix")
source=$(cd "$(dirname "$0")/.." && pwd)
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$source/Cargo.toml")
soname=libkeepfed.so.$(sed -n '$s/ .*//p' "$source/ffi/packaging/sonames.txt")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

build() {
    cargo build --release --locked --lib --features capi --manifest-path "$source/Cargo.toml" \
        --message-format json-render-diagnostics "$@" >"$work/built"
    sed -n 's/.*"\([^"]*\/libkeepfed\.a\)".*/\1/p' "$work/built"
}
case ${2:-} in
"") archive=$(build) ;;
--core-only) archive=$(build --no-default-features) ;;
*) archive=$2 ;;
esac
grep -q kf_version "$archive" ||
    { echo "$archive has no C API: build it with cargo's --features capi" >&2 && exit 1; }

# One object in which only kf_ symbols are global. Its Rust runtime is then its own, and so it
# links beside any other Rust library. Groups are dissolved, or a linker would merge theirs with ours.
names=$(grep -o '\bkf_[a-z_]*(' "$source/ffi/include/keepfed.h" | sed 's/^/--undefined=/; s/($//')
# shellcheck disable=SC2086 # a list of words
"${LD:-ld}" -r --gc-sections --force-group-allocation --strip-debug $names "$archive" -o "$work/keepfed.o"
"${OBJCOPY:-objcopy}" --remove-section=.llvmbc --remove-section=.llvmcmd "$work/keepfed.o"
# Names that only discarded code used are still listed as undefined, and no longer as weak.
"${NM:-nm}" --undefined-only "$work/keepfed.o" | sed 's/.* //' >"$work/undefined"
# objcopy strips none of them unless the same call also changes other symbols.
"${OBJCOPY:-objcopy}" --wildcard --keep-global-symbol='kf_*' \
    --strip-unneeded-symbols="$work/undefined" "$work/keepfed.o"
"${AR:-ar}" crsD "$work/libkeepfed.a" "$work/keepfed.o"
# Threads keep destructors of the library's, so it must never be unloaded.
"${CC:-cc}" -shared -Wl,-soname,"$soname",-z,defs,-z,nodelete,-z,noexecstack,--as-needed \
    "$work/keepfed.o" -lpthread -ldl -lm -o "$work/$soname"

# The loader finds a library outside the system's folders only if it is told where.
# shellcheck disable=SC2016 # pkg-config's variable
case $prefix in /usr) rpath= ;; *) rpath=' -Wl,-rpath,${libdir}' ;; esac
for template in "$source"/ffi/packaging/*.in; do
    sed "s/@VERSION@/$version/; s/@SONAME@/$soname/; s|@RPATH@|$rpath|" "$template" \
        >"$work/$(basename "$template" .in)"
done

install -D -m 644 -t "$root/include" "$source"/ffi/include/keepfed.*
install -D -m 644 -t "$root/include/keepfed" "$source"/ffi/include/keepfed/*
install -D -m 644 -t "$root/lib" "$work"/libkeepfed.*
ln -sf "$soname" "$root/lib/libkeepfed.so"
install -D -m 644 -t "$root/lib/pkgconfig" "$work"/*.pc
install -D -m 644 -t "$root/lib/cmake/keepfed" "$work"/*.cmake
echo "Installed keepfed $version in $root" >&2
