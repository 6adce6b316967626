#!/bin/bash
# Builds Leela Zero for this processor, as FOLDER/leelaz. Debian's own build has no AVX, and half the speed.
# Usage: benches/peers/leela_zero.sh FOLDER
set -euo pipefail
archive=leela-zero_0.17.orig.tar.gz
sha256=fc2cc2ae9739aeab058dfceee8e4e67fdcfc0f7bfe2777e565a2ba17a5579267

"$(dirname "$0")/../../scripts/setup.sh" leela
mkdir -p "$1"
cd "$1"
[ ! -x leelaz ] || exit 0

echo "Building Leela Zero in $1" >&2
# The source lies beside the package on this machine's mirror, so apt needs no list of sources.
package=$(apt-get download --print-uris leela-zero | cut -d "'" -f 2)
/usr/lib/apt/apt-helper download-file "${package%/*}/$archive" $archive SHA256:$sha256
tar --extract --file $archive --strip-components 1
find src -maxdepth 1 -name '*.cpp' ! -name 'OpenCL*' ! -name 'Tuner*' -print0 |
    xargs -0 -n 1 -P "$(nproc)" c++ -c -w -std=c++14 -O3 -flto -ffast-math -march=native \
        -DNDEBUG -DUSE_CPU_ONLY -Isrc -I/usr/include/eigen3
c++ -O3 -flto=auto -ffast-math -march=native ./*.o -o leelaz \
    -lboost_program_options -lboost_filesystem -lz -pthread
