import pytest
import torch
from stable_baselines3.common.utils import set_random_seed

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded_globals():
    set_random_seed(0)
