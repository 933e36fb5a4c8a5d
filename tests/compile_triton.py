"""Compiles the Triton kernels for a compute capability, which needs no GPU, and prints a line of JSON for each."""

import json
import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kgdist.kernels.gpu.contrast import backward_kernel, forward_kernel
from kgdist.kernels.gpu.ranking import rank_kernel
from kgdist.kernels.gpu.tiles import pack_kernel, tiling
from kgdist.kernels.gpu.update import update_kernel
from kgdist.kernels.spec import Comparator
from kgdist.losses.base import FusedLoss

# For a program, by NVIDIA's tables. 86 stands for the cards that have the least since Ampere.
SHARED_BYTES = {75: 64 * 1024, 80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024, 100: 227 * 1024}
TYPES = {
    "*i32": "answer_rows negative_rows claims rows",
    "*i64": "plan starts stops known",
    "*fp64": "counts",
    "i32": "count first_id scores_answers",
    "fp32": "margin temperature min_norm max_norm",
}
CASES = [  # those that need the most shared memory first
    (Comparator.DOT, 1, 200, FusedLoss.SOFTMAX, "float16"),
    (Comparator.L2, 4, 100, FusedLoss.SOFTMAX, "float16"),
    (Comparator.DOT, 1, 100, FusedLoss.MARGIN, "tf32"),
    (Comparator.SQUARED_L2, 5, 50, FusedLoss.MARGIN, "float32"),
    (Comparator.L1, 2, 100, FusedLoss.SELF_ADVERSARIAL, "float16"),
    (Comparator.MODULUS, 1, 100, FusedLoss.SELF_ADVERSARIAL, "float16"),
]


def build(capability, kernel, halves="", **constants):
    options = {name: constants.pop(name) for name in ("num_warps", "num_stages") if name in constants}
    types = {name: kind for kind, names in (TYPES | {"*fp16": halves}).items() for name in names.split()}
    signature = {name: "constexpr" if name in constants else types.get(name, "*fp32") for name in kernel.arg_names}
    # As at a launch, where Triton notices that torch's tensors are aligned.
    pointers = [place for place, kind in enumerate(signature.values()) if kind[0] == "*"]
    source = ASTSource(kernel, signature, constants, {(place,): [["tt.divisibility", 16]] for place in pointers})
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    found = {"name": kernel.__name__, "shared": compiled.metadata.shared, "tensor_cores": "mma." in compiled.asm["ptx"]}
    print(json.dumps(found | constants | {"halves": halves}), flush=True)


def build_all(capability, cases):
    for comparator, components, dim, loss, precision in CASES[:cases]:
        constants = tiling(comparator, components, dim, precision, SHARED_BYTES[capability])
        halves = "queries negatives" * (precision == "float16" and constants["PRECISION"] != "ieee")
        constants |= {"SIZE": 1000, "COUNT": 1000, "LOSS": int(loss)}
        build(capability, forward_kernel, halves, **constants)
        for for_queries in (True, False):
            build(capability, backward_kernel, halves, FOR_QUERIES=for_queries, DIM=dim, **constants)
        build(capability, rank_kernel, **tiling(comparator, components, dim, "float32", 0))
    build(capability, pack_kernel, "packed", DIM=100, WIDTH=112, ROWS=16, DEPTH=128)
    for phase in range(3):
        build(capability, update_kernel, PHASE=phase, ADAGRAD=True, CLIPS=True, WIDTH=100, SLOTS=16, DEPTH=128)
        build(capability, update_kernel, PHASE=phase, ADAGRAD=False, CLIPS=False, WIDTH=10_000, SLOTS=1, DEPTH=2048)


if __name__ == "__main__":
    build_all(*map(int, sys.argv[1:]))
