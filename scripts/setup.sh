#!/bin/sh
# Installs the system packages that are missing, or prints the one line that does.
# Usage: scripts/setup.sh [c|python|go|leela|server|browser|aarch64]
# Also C++ tools, Python, two Go engines and Node.js for a GTP client, what builds Leela Zero, a server for runs across hosts,
# Chromium, or Arm's C headers.
set -eu

has() { command -v "$1" >/dev/null 2>&1; }

any_exists() {
    for path; do
        [ -e "$path" ] && return 0
    done
    return 1
}

# bindgen needs the library, and the compiler's own headers too.
has_libclang() {
    [ -n "${LIBCLANG_PATH:-}" ] && return 0
    any_exists /usr/lib/llvm-*/lib/libclang.so* /usr/lib*/libclang.so* &&
        any_exists /usr/lib/llvm-*/lib/clang/*/include/stddef.h /usr/lib*/clang/*/include/stddef.h
}

# XLA's messages import protobuf's standard types, which Debian packages apart from protoc.
has_protoc() {
    "${PROTOC:-protoc}" ${PROTOC_INCLUDE:+"-I$PROTOC_INCLUDE"} -o /dev/null \
        google/protobuf/any.proto >/dev/null 2>&1
}

missing_packages() {
    has cc || printf ' build-essential'
    has_libclang || printf ' libclang-dev'
    has_protoc || printf ' protobuf-compiler libprotobuf-dev'
    if [ "${1:-}" = python ]; then
        python3 -c 'import ensurepip' 2>/dev/null || printf ' python3-venv'
    elif [ "${1:-}" = c ]; then
        has c++ || printf ' g++'
        has cmake || printf ' cmake'
        has pkg-config || printf ' pkg-config'
    elif [ "${1:-}" = aarch64 ]; then
        [ -e /usr/aarch64-linux-gnu/include/stdlib.h ] || printf ' libc6-dev-arm64-cross'
    elif [ "${1:-}" = browser ]; then
        has chromium || printf ' chromium'
    elif [ "${1:-}" = server ]; then
        has valkey-server || has redis-server || printf ' redis-server'
        has openssl || printf ' openssl'
        has ip || any_exists /usr/sbin/ip /sbin/ip || printf ' iproute2'
    elif [ "${1:-}" = go ]; then
        has gnugo || [ -x /usr/games/gnugo ] || printf ' gnugo'
        has leelaz || [ -x /usr/games/leelaz ] || printf ' leela-zero'
        has npm || printf ' npm'
    elif [ "${1:-}" = leela ]; then
        has c++ || printf ' g++'
        [ -e /usr/include/eigen3/Eigen ] || printf ' libeigen3-dev'
        [ -e /usr/include/zlib.h ] || printf ' zlib1g-dev'
        any_exists /usr/lib/*/libboost_program_options.so || printf ' libboost-program-options-dev'
        any_exists /usr/lib/*/libboost_filesystem.so || printf ' libboost-filesystem-dev'
    fi
}

stop() {
    printf '%s\n' "$@" >&2
    exit 1
}

has cargo || stop "keepfed needs Rust. Install it from https://rustup.rs and try again."
packages=$(missing_packages "$@")
[ -n "$packages" ] || exit 0
has apt-get || stop "keepfed needs what Debian calls$packages." \
    "Install your system's equivalents, or set LIBCLANG_PATH and PROTOC, and try again."

ask_for_rights() {
    stop "keepfed needs system packages, and could not install them. Run this, then try again:" \
        "  sudo apt-get update && sudo apt-get install -y$packages"
}

if [ "$(id -u)" = 0 ]; then
    sudo=
elif has sudo && { sudo -n true 2>/dev/null || [ -t 0 ]; }; then
    sudo=sudo
else
    ask_for_rights
fi

echo "Installing with ${sudo:+sudo }apt-get:$packages" >&2
$sudo true || ask_for_rights
# One unreachable source fails the update, though the others may have all that is needed.
$sudo apt-get -qq update >&2 || true
# shellcheck disable=SC2086 # a list of words
$sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 install \
    --no-install-recommends $packages >&2 || ask_for_rights

packages=$(missing_packages "$@")
[ -z "$packages" ] || stop "Installed, but still not usable:$packages. Check PATH and PROTOC."
