#!/bin/sh
# Prints the folder of conda-forge's KataGo, with its networks, after installing it into keepfed's cache.
# conda-forge has one build of this version for CPUs: Eigen, with AVX2 and FMA on x86-64.
exec "$(dirname "$0")/conda.sh" 'katago=1.16.4=cpu*'
