"""Routes triples of any relations to their nearest centres, on the device that holds them."""

import numpy as np
import torch
from torch import Tensor

from kgdist.kernels.cpu.routing import find_nearest
from kgdist.tables import Tables

BLOCK_FLOATS = 1 << 26


def nearest_centres(entities: Tensor, sign: float, relations: Tables, triples: Tensor) -> Tensor:
    """[n] the live component whose centre is nearest to tail + sign * head, for int32 triples [n, 3] of table rows."""
    centres = relations["centre"]
    half_squares = (centres.square().sum(-1) / 2).masked_fill(relations["weight"] == 0, torch.inf)
    return (on_host if triples.is_cpu else in_blocks)(entities, sign, centres, half_squares, triples)


def on_host(entities: Tensor, sign: float, centres: Tensor, half_squares: Tensor, triples: Tensor) -> Tensor:
    """By a compiled loop."""
    nearest, point = torch.empty(len(triples), dtype=torch.int32), np.empty(centres.shape[-1], np.float32)
    arrays = (tensor.contiguous().numpy() for tensor in (centres, half_squares, triples))
    find_nearest(entities.numpy(), float(sign), *arrays, point, nearest.numpy())  # type: ignore[call-arg]
    return nearest


def in_blocks(entities: Tensor, sign: float, centres: Tensor, half_squares: Tensor, triples: Tensor) -> Tensor:
    """By batched products, which suits a GPU."""
    nearest = []
    for block in triples.split(max(1, BLOCK_FLOATS // centres[0].numel())):
        head, relation, tail = block.unbind(1)
        points = entities[tail].add_(entities[head], alpha=sign)
        nearest.append(((centres[relation] * points[:, None]).sum(-1) - half_squares[relation]).argmax(-1))
    return torch.cat(nearest).int()
