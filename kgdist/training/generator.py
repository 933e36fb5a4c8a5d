"""Random tensors, drawn on the device where they are needed."""

import numpy as np
import torch
from torch import Tensor


class DeviceGenerator:
    """On the CPU it draws from the NumPy stream, which is the faster. Elsewhere that stream seeds torch's."""

    def __init__(self, rng: np.random.Generator, device: torch.device) -> None:
        self.device, self._rng = device, rng
        self._generator = None
        if device.type != "cpu":
            self._generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))

    def integers(self, stop: int, *shape: int) -> Tensor:
        """Uniform int32 numbers from 0 to below `stop`."""
        if self._generator is None:
            return torch.from_numpy(self._rng.integers(stop, size=shape, dtype=np.int32))
        return torch.randint(stop, shape, generator=self._generator, device=self.device, dtype=torch.int32)

    def uniform(self, *shape: int) -> Tensor:
        """Uniform float64 numbers from 0 to below 1."""
        if self._generator is None:
            return torch.from_numpy(self._rng.random(shape))
        return torch.rand(shape, generator=self._generator, device=self.device, dtype=torch.float64)

    def shuffled(self, rows: Tensor) -> Tensor:
        """The rows in a random order."""
        if self._generator is None:
            return torch.from_numpy(rows.numpy().take(self._rng.permutation(len(rows)), axis=0))
        return rows.index_select(0, torch.randperm(len(rows), generator=self._generator, device=self.device))
