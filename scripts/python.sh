#!/bin/sh
# Prints the path of a Python with the tools for a job, after installing it into keepfed's cache.
# Usage: scripts/python.sh agents_sdk|jax|lint|math|openai|openenv|peers|protobuf|torch|verifiers
set -eu

case ${1:-} in
agents_sdk) packages="openai-agents==0.30.0 cffi numpy hatchling" ;;
jax) packages="jax cffi pytest hatchling open_spiel" ;;
lint) packages="ruff==0.17.8 mypy==2.5.0 numpy types-cffi hatchling" ;;
math) packages="math-verify==0.9.0" ;;
openai) packages="openai==3.77.0 cffi numpy hatchling" ;;
openenv) packages="openenv==0.10.0 cffi numpy hatchling" ;;
peers) packages="trl==1.21.0 transformers==5.27.1 gguf==0.19.0 psutil" ;;
protobuf) packages="protobuf>=5.28" ;;
torch) packages="transformers peft tensorboard jax" ;;
verifiers) packages="verifiers==0.4.0 cffi numpy hatchling" ;;
*)
    echo "usage: $0 agents_sdk|jax|lint|math|openai|openenv|peers|protobuf|torch|verifiers" >&2
    exit 2
    ;;
esac
cache=${KEEPFED_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/keepfed}/python
mkdir -p "$cache"
folder=$(cd "$cache" && pwd)/$1

from_conda_forge() {
    command -v micromamba >/dev/null ||
        { echo "These tools come from conda-forge: install micromamba, and try again." >&2 && exit 1; }
    micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@"
}
from_pypi() { "$folder/bin/pip" install --quiet --disable-pip-version-check "$@"; }

exec 9>"$folder.lock"
flock 9
# The list is written last, so an interrupted install starts again.
if [ ! -x "$folder/bin/python" ] || [ "$(cat "$folder/packages" 2>/dev/null)" != "$packages" ]; then
    echo "Installing the $1 tools into $folder" >&2
    rm -rf "$folder"
    # shellcheck disable=SC2086 # a list of words
    if [ "$1" = torch ] && command -v micromamba >/dev/null; then
        from_conda_forge python=3.12 pytorch-cpu $packages
    elif [ "$1" = peers ]; then
        # conda-forge has the newest PyTorch for this Python alone, and only an old TRL.
        from_conda_forge python=3.13 pip pytorch-cpu=2.14
        from_pypi --root-user-action ignore $packages
    else
        "$(dirname "$0")/setup.sh" python
        python3 -m venv "$folder"
        # PyPI's torch brings gigabytes of CUDA.
        [ "$1" != torch ] || "$folder/bin/pip" install --quiet --index-url https://download.pytorch.org/whl/cpu torch
        from_pypi $packages
    fi >&2
    echo "$packages" >"$folder/packages"
fi
echo "$folder/bin/python"
