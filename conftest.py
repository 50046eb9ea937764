"""Settings for every test, the docstrings' examples included."""

import matplotlib.pyplot as plt
import pytest
import torch

plt.switch_backend("Agg")
torch.set_num_threads(1)  # The tests run in parallel processes instead.


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
