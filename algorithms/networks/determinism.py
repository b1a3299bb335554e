"""Context managers that make torch repeatable without changing the caller's settings."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch


@contextlib.contextmanager
def use_one_thread() -> Iterator[None]:
    """Run torch on one thread. These networks are too small to gain from more, and lose much on a busy machine."""
    thread_count = torch.get_num_threads()
    if thread_count == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@contextlib.contextmanager
def seed_torch(*entropy: int) -> Iterator[None]:
    """Run torch on one thread with a seed derived from `entropy`, and restore the random state afterwards."""
    with use_one_thread(), torch.random.fork_rng(devices=[]):
        # `torch.manual_seed` also seeds every accelerator type, which takes milliseconds.
        generator = torch if torch.cuda.is_initialized() else torch.default_generator
        generator.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        yield
