from pathlib import Path

import numpy as np
import pytest

from sb3_mobile.data.demonstrations import example_demonstrations


@pytest.fixture(scope="session")
def cartpole():
    """Three real episodes of different lengths."""
    return [episode[: 500 - 7 * i] for i, episode in enumerate(example_demonstrations("CartPole-v1")[:3])]


@pytest.fixture(scope="session")
def assert_episodes():
    def assert_equal_episodes(demos, expected):
        assert [episode.shape for episode in demos] == [np.shape(episode) for episode in expected]
        np.testing.assert_allclose(np.concatenate(demos.episodes), np.concatenate(expected), rtol=1e-6)

    return assert_equal_episodes


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).parents[4] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public demonstration files are absent")
    return directory


@pytest.fixture(scope="session")
def pendulum():
    """Three real episodes of 81, 101 and 61 rows."""
    return [
        episode[:count]
        for episode, count in zip(example_demonstrations("Pendulum-v1"), (81, 101, 61), strict=False)
    ]
