#!/bin/sh
# Prints the folder of conda-forge's KataGo, with its networks, after installing it into keepfed's cache.
set -eu

package='katago=1.16.4=cpu*'
cache=${KEEPFED_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keepfed}
mkdir -p "$cache"
folder=$(cd "$cache" && pwd)/katago

exec 9>"$folder.lock"
flock 9
# The name is written last, so an interrupted install starts again.
if [ "$(cat "$folder/package" 2>/dev/null)" != "$package" ]; then
    command -v micromamba >/dev/null ||
        { echo "KataGo comes from conda-forge: install micromamba, and try again." >&2 && exit 1; }
    echo "Installing KataGo into $folder" >&2
    rm -rf "$folder"
    micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$package" >&2
    echo "$package" >"$folder/package"
fi
echo "$folder"
