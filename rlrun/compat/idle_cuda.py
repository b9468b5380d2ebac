"""Keeping libraries from starting CUDA for work on the CPU.

Starting it takes seconds and hundreds of megabytes of a GPU that others may hold, and fails on a driver that is too old
for torch. Lightning does so to save the GPUs' random states around its sanity check, torch's exporter to save them
while it traces, and torch's optimizers to ask whether a CUDA graph is being captured. None has a setting for it. A name
that a release lacks is left alone, and tests/gpu/test_machines.py shows whether anything still starts CUDA.
"""

import contextlib
import functools
from collections.abc import Iterator
from unittest import mock

import torch


@contextlib.contextmanager
def leaving_cuda_idle() -> Iterator[None]:
    """For training. Within it, only the user's own code can start CUDA, as a simulator on the GPU does."""
    from lightning.pytorch.trainer import trainer  # slow, and only training needs it
    from lightning.pytorch.utilities.seed import isolate_rng

    replacements = (
        (trainer, "isolate_rng", functools.partial(isolate_rng, include_cuda=False)),
        (torch.optim.Optimizer, "_accelerator_graph_capture_health_check", lambda _: None),
        (torch.optim.Optimizer, "_cuda_graph_capture_health_check", lambda _: None),
    )
    with contextlib.ExitStack() as stack:
        for owner, name, replacement in replacements:
            if hasattr(owner, name):
                stack.enter_context(mock.patch.object(owner, name, replacement))
        yield


def hiding_cuda() -> contextlib.AbstractContextManager[object]:
    """For an export. Within it, torch finds no GPU."""
    return mock.patch.object(torch.cuda, "is_available", lambda: False)
