"""Control torch's devices, dtypes and threads, whatever its global settings are."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import fields, is_dataclass, replace
from threading import Thread
from typing import TypeVar, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

T = TypeVar("T")

# Parameters per member, up to which a network gains little from threads.
SMALL_NETWORK = 200_000
_IMPORTING_PROCESS = os.getpid()


def resolve_device(device: str | torch.device) -> torch.device:
    """Return a device that is present and can compute in float64."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        probe = torch.zeros((), dtype=torch.float64, device=device)
        probe.item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"device={str(device)!r} is not available: {str(error).splitlines()[0]} "
            'Use device="cpu", or "auto" to take a GPU where there is one.'
        ) from error
    return probe.device


def plain_torch() -> AbstractContextManager[object]:
    """Return a context that creates tensors on the CPU, whatever the default device."""
    if os.getpid() != _IMPORTING_PROCESS and torch.get_num_threads() > 1:
        # A fork loses OpenMP's threads, and the child would wait for them for ever.
        torch.set_num_threads(1)
    # The context slows every call to torch, so it is entered only when it matters.
    # An empty tensor tells that in a quarter of the time of torch.get_default_device.
    return nullcontext() if torch.empty(0).is_cpu else torch.device("cpu")


@contextmanager
def trainable_torch(device: torch.device) -> Iterator[None]:
    """Enter `plain_torch`, and leave any inference mode or mixed precision."""
    with (
        plain_torch(),
        torch.inference_mode(False),
        torch.autocast(device.type, enabled=False),
    ):
        yield


@contextmanager
def limit_threads(parameters_per_member: int) -> Iterator[None]:
    """Train a small network on one thread.

    Matrix products round differently on different numbers of threads, and training
    amplifies that. A search's workers get fewer threads than the main process, so
    without this the model would depend on ``n_jobs``.
    """
    before = torch.get_num_threads()
    if before == 1 or parameters_per_member > SMALL_NETWORK:
        yield
        return
    torch.set_num_threads(1)
    # That call set this thread's count, and also the one that new threads start with.
    # The same call from another thread puts back the latter alone.
    restore_default = Thread(target=torch.set_num_threads, args=(before,))
    restore_default.start()
    restore_default.join()
    try:
        yield
    finally:
        torch.set_num_threads(before)


def constant(values: ArrayLike, like: Tensor | torch.dtype = torch.float64) -> Tensor:
    """Copy values into a tensor, which an exported graph stores as a constant.

    ``like`` is a tensor whose dtype and device it takes, or a dtype for the CPU.
    """
    if isinstance(like, Tensor):
        return torch.tensor(np.array(values), dtype=like.dtype, device=like.device)
    return torch.tensor(np.array(values), dtype=like, device="cpu")


def converted(value: T, to: Tensor | torch.dtype) -> T:
    """Call ``Tensor.to`` on every tensor in a dataclass, and in those that it holds."""
    if isinstance(value, Tensor):
        return cast(T, value.to(to))
    if not is_dataclass(value) or isinstance(value, type):
        return value
    parts = {f.name: converted(getattr(value, f.name), to) for f in fields(value)}
    return replace(value, **parts)
