"""Runs a program whose Mosaic kernels are interpreted with NumPy, and prints each result's maximum.

XLA runs the program as far as a kernel's call, which is then replaced by the values that it gives.
The arguments are the program's file, and in JSON its last two inputs: subtree ends and positions.
"""

import base64
import itertools
import json
import os
import re
import sys

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from jax._src.lib import tpu
from jax.extend.backend import get_backend
from jax.extend.mlir import ir, passmanager
from jax.interpreters.mlir import make_ir_context

OPERATION = re.compile(r'(?:(%\w+) = )?"stable_mosaic\.([\w.]+)"\((.*?)\) (.*)')
PLAIN = {
    "arith.addi": np.add,
    "arith.addf": np.add,
    "arith.subi": np.subtract,
    "arith.subf": np.subtract,
    "arith.muli": np.multiply,
    "arith.mulf": np.multiply,
    "arith.divsi": lambda one, other: int(one / other),
    "arith.divf": np.divide,
    "arith.andi": np.logical_and,
    "arith.maxsi": np.maximum,
    "arith.maximumf": np.maximum,
    "arith.select": np.where,
    "arith.index_cast": int,
    "math.exp": np.exp,
    "math.log": np.log,
    "memref.load": lambda vector, index: vector[range(len(vector)).index(index)],
    "vector.load": lambda block, *_: block.copy(),
    "vector.store": lambda value, block, *_: np.copyto(block, value),
}


def dims_of(kind):
    return [int(size) for size in re.findall(r"(\d+)x", kind)]


def numbers(pattern, text):
    return [int(it) for it in re.findall(r"\d+", re.search(pattern, text)[1])]


def evaluate(name, operands, rest):
    dims = dims_of(rest.rsplit("->", 1)[1])
    if name == "arith.constant":
        literal = re.search(r"value = (?:dense<)?([\w.]+)", rest)[1]
        if literal.startswith("0x"):
            return np.full(dims, np.uint32(int(literal, 16)).view(np.float32))
        return np.full(dims, json.loads(literal))
    if name == "arith.cmpi":
        assert "predicate = 3 " in rest
        return operands[0] <= operands[1]
    if name == "tpu.iota":
        return np.indices(dims)[numbers(r"i32: (\d)", rest)[0]]
    if name == "tpu.matmul":
        summed = numbers(r"numbers<(\[\d\], \[\d\])", rest)
        return np.tensordot(operands[0], operands[1], summed) + operands[2]
    if name == "vector.multi_reduction":
        join = {"add": np.add, "maximumf": np.maximum}[re.search(r"kind<(\w+)>", rest)[1]]
        return join(join.reduce(operands[0], numbers(r"i64: (\d)", rest)[0]), operands[1])
    if name == "vector.broadcast":
        return np.broadcast_to(operands[0], dims)
    if name == "vector.shape_cast":
        return operands[0].reshape(dims)
    return PLAIN[name](*operands)


def call(function, arguments):
    header, *lines = function.splitlines()
    values = dict(zip(re.findall(r"%\w+", header), arguments, strict=True))
    is_skipping = False
    for line in lines:
        is_skipping &= not line.startswith("}")
        if is_skipping or not (found := OPERATION.match(line)):
            continue
        result, name, operands, rest = found.groups()
        operands = [values[it] for it in re.findall(r"%\w+", operands)]
        if name == "func.return":
            return operands
        if name == "scf.if":
            is_skipping = not operands[0]
        elif name != "scf.yield":
            values[result] = evaluate(name, operands, rest)
    raise AssertionError("a function with no return")


def verify(module):
    """Mosaic's own reader and verifier, as jaxlib has them. They do not lower it for a chip."""
    with make_ir_context() as context:
        tpu.register_dialect(context)
        context.allow_unregistered_dialects = True
        parsed = ir.Module.parse(module).operation
        reader = passmanager.PassManager.parse("builtin.module(mosaic-serde{serialize=false})")
        reader.run(parsed)
        assert parsed.verify() and "tpu.matmul %" in str(parsed)


def run_kernel(module, operands, result_types):
    verify(module)
    main, *locators = module.split('"stable_mosaic.func.func"() ({\n')[1:]
    prefetched, *arrays = operands
    results = [np.full(dims_of(kind), np.nan, np.float32) for kind in result_types]
    blocks = [dims_of(it) for it in re.findall(r"memref<(\w+), \S+vmem", main.splitlines()[0])]
    scratch = [np.full(dims, np.nan, np.float32) for dims in blocks[len(locators) :]]
    for point in itertools.product(*map(range, numbers(r"iteration_bounds = .*?:(.*?)>", main))):
        seen = []
        for array, locator, dims in zip(arrays + results, locators, blocks, strict=False):
            row, column = np.multiply(call(locator, [*point, prefetched]), dims)
            seen.append(array[row : row + dims[0], column : column + dims[1]])
            assert row >= 0 and column >= 0 and list(seen[-1].shape) == dims
        call(main, [*point, prefetched, *seen, *scratch])
    return results


def execute(text, arguments):
    program = get_backend().compile_and_load(text, jax.devices()[:1])
    return [np.asarray(it) for it in program.execute([jax.device_put(it) for it in arguments])]


def main():
    with open(sys.argv[1]) as file:
        lines = file.read().splitlines()
    signature, random = lines[0].split(" -> ")[0], np.random.default_rng(0)
    *floats, _, _ = map(dims_of, re.findall(r"tensor<\w+>", signature))
    arguments = [random.normal(size=dims).astype(np.float32) for dims in floats]
    arguments += [np.array(it, np.uint32).reshape(floats[0][:2]) for it in json.loads(sys.argv[2])]

    calls = [at for at, line in enumerate(lines) if "tpu_custom_call" in line]
    assert len(calls) == 3
    for at in calls:
        names, operands, types, result_types = re.match(
            r"(.*?) = .*?\((.*?)\) .* : \((.*)\) -> \((.*)\)", lines[at]
        ).groups()
        start = [f"{signature} -> ({types}) {{", *lines[1:at], f"return {operands} : {types} }}"]
        module = base64.b64decode(re.search(r"body\\22:\\22([^\\]+)", lines[at])[1]).decode()
        results = run_kernel(module, execute("\n".join(start), arguments), result_types.split(", "))
        lines[at] = " ".join(
            f'{name} = stablehlo.constant dense<"0x{values.tobytes().hex()}"> : {kind}'
            for name, values, kind in zip(
                names.split(", "), results, result_types.split(", "), strict=True
            )
        )
    print(json.dumps([float(it.max()) for it in execute("\n".join(lines), arguments)]))


if __name__ == "__main__":
    main()
