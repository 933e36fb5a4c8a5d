"""Compiles the Triton kernels for a compute capability, which needs no GPU, and prints a line of JSON for each."""

import json
import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kgdist.kernels.gpu.contrast import LAUNCH, backward_kernel, forward_kernel
from kgdist.kernels.gpu.ranking import rank_kernel
from kgdist.kernels.gpu.tiles import tiling
from kgdist.kernels.gpu.update import update_kernel
from kgdist.kernels.spec import Comparator
from kgdist.losses.base import FusedLoss

TYPES = {
    "*i32": "answer_rows negative_rows claims rows",
    "*i64": "plan starts stops known",
    "*fp64": "counts",
    "i32": "count first_id scores_answers",
    "fp32": "margin temperature rate min_norm max_norm",
}
CASES = [
    (Comparator.DOT, 1, 100, FusedLoss.SOFTMAX, "tf32"),
    (Comparator.L2, 4, 100, FusedLoss.SOFTMAX, "tf32"),
    (Comparator.DOT, 1, 400, FusedLoss.MARGIN, "tf32"),
    (Comparator.SQUARED_L2, 5, 50, FusedLoss.MARGIN, "float32"),
    (Comparator.L1, 2, 100, FusedLoss.SELF_ADVERSARIAL, "tf32"),
    (Comparator.MODULUS, 1, 100, FusedLoss.SELF_ADVERSARIAL, "tf32"),
]


def build(kernel, **constants):
    types = {name: kind for kind, names in TYPES.items() for name in names.split()} | dict.fromkeys(
        constants, "constexpr"
    )
    signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
    # As at a launch, where Triton notices that torch's tensors are aligned.
    pointers = [place for place, kind in enumerate(signature.values()) if kind[0] == "*" and kernel is not rank_kernel]
    source = ASTSource(kernel, signature, constants, {(place,): [["tt.divisibility", 16]] for place in pointers})
    compiled = triton.compile(source, target=GPUTarget("cuda", int(sys.argv[1]), 32), options=LAUNCH)
    found = {
        "name": kernel.__name__,
        "shared": compiled.metadata.shared,
        "tensor_cores": "mma." in compiled.asm["ptx"] or "wgmma" in compiled.asm["ptx"],
    }
    print(json.dumps(found | constants), flush=True)
    return compiled


if __name__ == "__main__":
    for comparator, components, dim, loss, precision in CASES:
        constants = tiling(comparator, components, dim, precision) | {"SIZE": 1000, "COUNT": 1000, "LOSS": int(loss)}
        build(forward_kernel, **constants)
        for for_queries in (True, False):
            build(backward_kernel, FOR_QUERIES=for_queries, **constants)
        build(rank_kernel, **tiling(comparator, components, dim, "float32"))
    for phase in range(3):
        build(update_kernel, PHASE=phase, ADAGRAD=True, CLIPS=True, WIDTH=100, SLOTS=16, DEPTH=128)
        build(update_kernel, PHASE=phase, ADAGRAD=False, CLIPS=False, WIDTH=10_000, SLOTS=1, DEPTH=2048)
