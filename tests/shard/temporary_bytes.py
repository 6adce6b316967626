"""Prints the temporary memory that XLA's CPU compiler gives the program in a file."""

import sys
from pathlib import Path

import jax
from jax.extend.backend import get_backend

program = get_backend("cpu").compile_and_load(Path(sys.argv[1]).read_text(), jax.devices("cpu")[:1])
print(program.get_compiled_memory_stats().temp_size_in_bytes)
