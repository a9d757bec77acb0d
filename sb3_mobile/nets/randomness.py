"""Private use of the global random generators, which SB3 and torch draw from."""

import random
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import numpy as np
import torch


@contextmanager
def seed_global_generators(rng: np.random.Generator) -> Iterator[None]:
    """Seed the global generators from `rng` inside the block, and restore their states after it.

    The block's result then depends on `rng` alone, and the user's random streams are unchanged.
    """
    seed, python_state, numpy_state = int(rng.integers(2**31)), random.getstate(), np.random.get_state()
    cuda_devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(cuda_devices):
        random.seed(seed)
        np.random.seed(seed)
        for generator in (torch.default_generator, *(torch.cuda.default_generators[k] for k in cuda_devices)):
            generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@dataclass(frozen=True)
class RandomStreams:
    """One independent stream for each component in one round, so that no component shifts another's."""

    seed: int
    round_index: int

    def select_stream(self, component_name: str) -> AbstractContextManager[None]:
        entropy = [self.seed, self.round_index, zlib.crc32(component_name.encode())]
        return seed_global_generators(np.random.default_rng(entropy))
