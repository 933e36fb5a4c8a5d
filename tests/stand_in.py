"""A stand-in for a GPU, on the CPU. It is as strict as CUDA about stray tensors and recordings, and counts.

`python tests/stand_in.py DATASET OUT MODEL...` trains and ranks on it, and prints a line of JSON for each model.
It changes torch for the whole process.
"""

import json
import sys
import threading
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend
from triton.runtime.interpreter import GridExecutor

import kgdist
from kgdist.distributed.process_group import ProcessGroup
from kgdist.evaluation.ranking import Ranker
from kgdist.kernels.autograd import AutogradKernels
from kgdist.kernels.gpu import TritonKernels

aten = torch.ops.aten
COPIES = {aten._to_copy, aten.copy_}
TAKE_HOST_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
counts, here, background = Counter(), SimpleNamespace(graph=None), set()


def is_recording():
    """The main stream is that of the main thread and of autograd's."""
    return here.graph is not None and threading.get_ident() not in background


class Stream:
    def __init__(self, device=None, priority=0):
        self.device = DEVICE

    wait_stream = wait_event = record_event = synchronize = lambda *_: None


class Graph(list):
    def replay(self):
        counts["launches"] += 1
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            for call in self:
                call()


class Runtime(_DummyBackendModule):
    Stream, CUDAGraph, current_stream = Stream, Graph, Stream
    stream = device = nullcontext

    def get_device_properties(self, device):
        return SimpleNamespace(shared_memory_per_block_optin=227 * 1024, total_memory=1 << 33)

    @contextmanager
    def graph(self, graph, **_):
        """As on a GPU, what is recorded does not run. So what it would have written is put back."""
        here.graph, here.written = graph, []
        yield
        here.graph = None
        with torch._C._DisableTorchDispatch():
            for tensor, before in reversed(here.written):
                tensor.data.copy_(before)
        counts["recordings"] += 1
        counts["largest_recording"] = max(counts["largest_recording"], len(graph))


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, host.shape, device=DEVICE, **layout)
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})

    def data_ptr(self):
        return self.host.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def record_stream(self, stream):
        pass


class Mode(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


def on_host(tree):
    return tree_map_only(OnDevice, lambda tensor: tensor.host, tree)


def launch(call, written):
    if not is_recording():
        counts["launches"] += 1
        return call()
    here.written += [(tensor, tensor.clone()) for tensor in written]
    result = call()

    def again():
        for old, new in zip(tree_leaves(result), tree_leaves(call()), strict=True):
            if old is not new:
                old.copy_(new)

    here.graph.append(again)
    return result


def dispatch(function, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    target, packet = kwargs.get("device"), function.overloadpacket
    if not any(isinstance(tensor, OnDevice) for tensor in tensors) and (target is None or target.type == "cpu"):
        return function(*args, **kwargs)
    strays = [tensor for tensor in tensors if not isinstance(tensor, OnDevice) and tensor.dim()]
    if target is not None and packet not in COPIES:  # a new tensor, which takes only its type from another
        strays = []
    if packet in TAKE_HOST_INDICES:
        assert isinstance(args[0], OnDevice), f"{function} indexes a host tensor with one on the device"
        assert not any(stray is value for stray in strays for value in args[2:3]), f"{function} got host values"
        waits = any(index is not None and index.dtype == torch.bool for index in args[1])
    else:
        assert not strays or packet in COPIES, f"{function} got tensors on two devices"
        waits = bool(WAITS & set(function.tags))
    leaves = (target is not None and target.type == "cpu") or (packet is aten.copy_ and args[0].is_cpu)
    if waits or strays or leaves:
        assert not is_recording(), f"{function} waits for the device during a recording"
        counts["waits"] += 1
    call = partial(function, *on_host(args), **on_host(kwargs) | ({"device": "cpu"} if target else {}))
    if function.is_view or torch.Tag.inplace_view in function.tags:
        result = call()
    else:
        result = launch(call, on_host([args[0]]) if function._schema.is_mutable else [])
    if leaves:
        return result
    return return_and_correct_aliasing(function, args, kwargs, tree_map_only(torch.Tensor, OnDevice, result))


def interpret(executor, *args, interpret=GridExecutor.__call__, **kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    assert all(isinstance(tensor, OnDevice) for tensor in tensors), f"{executor.fn.__name__} got a host tensor"
    with torch._C._DisableTorchDispatch():
        launch(partial(interpret, executor, *on_host(args), **on_host(kwargs)), on_host(tensors))


def new_tensor(make, data, dtype=None, device=None):
    """torch copies Python's data to a device where no mode sees it."""
    return make(data, dtype=dtype).to(device)


def in_background(thread, run=threading.Thread.run):
    background.add(threading.get_ident())
    with Mode():
        run(thread)
    background.remove(threading.get_ident())


def counted(method, found):
    def wrapped(*args):
        before = counts.copy()
        result = method(*args)
        found.append(counts - before)
        return result

    return wrapped


def main(data, out, *models):
    found = {"intervals": [], "rankings": []}
    for kernels in (TritonKernels, AutogradKernels):
        kernels.train = counted(kernels.train, found["intervals"])
    Ranker.rank = counted(Ranker.rank, found["rankings"])
    for model in models:
        settings = {"batch_size": 64, "negatives.count": 16, "negatives.chunk_size": 32, "validation.every": 0}
        settings |= {"if_used.model.pretrain_epochs": 1}
        kgdist.train(data=data, out=f"{out}/{model}", model=model, dim=8, epochs=3, settings=settings)
        mrr = [kgdist.evaluate(f"{out}/{model}", device=device)["filtered"]["mrr"] for device in ("cpu", "auto")]
        print(json.dumps({"mrr": mrr, "recorded": counts["largest_recording"]} | found), flush=True)
        tree_map(list.clear, found, is_leaf=lambda value: isinstance(value, list))


if __name__ == "__main__":
    _setup_privateuseone_for_python_backend("standin", Runtime())
    DEVICE, Generator = torch.device("standin", 0), torch.Generator
    GridExecutor.__call__, threading.Thread.run = interpret, in_background
    torch.tensor, torch.as_tensor = partial(new_tensor, torch.tensor), partial(new_tensor, torch.as_tensor)
    OnDevice.new_tensor = lambda self, data: torch.tensor(data, self.dtype, DEVICE)
    torch.Generator, torch.Tensor.pin_memory = lambda device: Generator(), lambda self: self
    ProcessGroup.device = lambda self, choice: torch.device("cpu") if choice == "cpu" else DEVICE
    with Mode():
        main(*sys.argv[1:])
