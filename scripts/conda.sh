#!/bin/sh
# Prints the folder of a program from conda-forge, after installing it into keepfed's cache.
# Usage: scripts/conda.sh NAME=VERSION[=BUILD]
set -eu

package=${1:-}
case $package in
[a-z]*=*) ;;
*) echo "usage: $0 NAME=VERSION[=BUILD]" >&2 && exit 2 ;;
esac
name=${package%%=*}
cache=${KEEPFED_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keepfed}
mkdir -p "$cache"
folder=$(cd "$cache" && pwd)/$name

exec 9>"$folder.lock"
flock 9
# The name is written last, so an interrupted install starts again.
if [ "$(cat "$folder/package" 2>/dev/null)" != "$package" ]; then
    command -v micromamba >/dev/null ||
        { echo "$name comes from conda-forge: install micromamba, and try again." >&2 && exit 1; }
    echo "Installing $name into $folder" >&2
    rm -rf "$folder"
    micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$package" >&2
    echo "$package" >"$folder/package"
fi
echo "$folder"
