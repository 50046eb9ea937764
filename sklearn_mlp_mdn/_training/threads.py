"""Train small networks on one thread.

Matrix products round differently on different numbers of threads, and training
amplifies that. A search's workers get fewer threads than the main process, so without
this the model would depend on ``n_jobs``. A small network gains little from threads.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from sklearn_mlp_mdn._network import Network

# Parameters per member.
SMALL_NETWORK = 200_000


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def limit_threads(network: Network) -> AbstractContextManager[object]:
    """Limit the calling thread only; ``torch.set_num_threads`` would affect others."""
    is_small = network.n_parameters <= SMALL_NETWORK * network.n_members
    if is_small and torch.get_num_threads() > 1:
        return _openmp().limit(limits=1)
    return nullcontext()
