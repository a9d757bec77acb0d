"""Files of other projects, as their authors saved them."""

import re

import gymnasium as gym
import numpy as np
import pytest

from sb3_mobile.data.demonstrations import check_demonstrations, load_demonstrations

ROBOTS = {"Hopper": 11, "Walker2d": 17, "HalfCheetah": 17, "Ant": 27}
# pattern: (env, width, episodes, pairs)
FILES = {
    **{f"experts/{name}-v5.npz": (f"{name}-v5", width, 10, 10_000) for name, width in ROBOTS.items()},
    **{f"public/cs285/*{name}*": (f"{name}-v5", width, 2, 2000) for name, width in ROBOTS.items()},
    "public/imitation/cartpole_0/final.npz": ("CartPole-v1", 4, 57, 26_964),
    "public/imitation/pendulum_0/final.npz": ("Pendulum-v1", 3, 56, 11_200),
    "public/stable-baselines/*cartpole*": ("CartPole-v1", 4, 100, 49_427),
    "public/stable-baselines/*pendulum*": ("Pendulum-v1", 3, 100, 19_900),
    "public/opolo/*Hopper*": ("Hopper-v5", 11, 4, 3996),
    "public/opolo/*Walker2d*": ("Walker2d-v5", 17, 4, 3974),
    "public/opolo/*HalfCheetah*": ("HalfCheetah-v5", 17, 4, 3996),
    "public/opolo/*InvertedPendulum*": ("InvertedPendulum-v5", 4, 4, 3996),
    "public/lets-do-irl/*.npy": ("MountainCar-v0", 2, 20, 2580),
}


@pytest.mark.parametrize("pattern", FILES)
def test_marked_files_need_no_keyword(shared_data, pattern):
    demos = load_demonstrations(next(shared_data.glob(pattern)))
    assert (len(demos), demos.n_transitions) == FILES[pattern][2:]


@pytest.mark.parametrize("pattern", FILES)
def test_public_files_pass_checks_with_noise_and_from_mid_episode(shared_data, pattern):
    env_id, width, _, _ = FILES[pattern]
    if env_id not in gym.registry:
        pytest.skip(f"this gymnasium has no {env_id}")
    if env_id.endswith("v5"):
        pytest.importorskip("mujoco")
    env = gym.make(env_id, **({"include_cfrc_ext_in_observation": False} if "Ant" in env_id else {}))
    demos = load_demonstrations(next(shared_data.glob(pattern)), columns=range(width))
    rng, std = np.random.default_rng(0), np.concatenate(demos.episodes).std(0)
    noisy = [episode + 0.05 * std * rng.normal(size=episode.shape) for episode in demos]
    for episodes in (demos.episodes, noisy, [episode[len(episode) // 2 :] for episode in noisy]):
        checked = check_demonstrations(
            load_demonstrations(episodes), env.observation_space, env.reset(seed=0)[0]
        )
        assert checked.n_transitions == sum(len(episode) - 1 for episode in episodes)


@pytest.mark.parametrize(
    ("pattern", "starts", "pairs"),
    [
        ("gail_ppo_tf/observations.csv", [*range(200, 3601, 200), 3797], 3977),
        ("deterministic-gail/*states.dat", [832, 1017, 1227, 1437, 1647, 1835, 2010, 2208, 2410], 2586),
    ],
)
def test_unmarked_files_have_exactly_their_boundaries_named(shared_data, pattern, starts, pairs):
    path = next((shared_data / "public").glob(pattern))
    with pytest.raises(ValueError, match=re.escape(str(starts))):
        load_demonstrations(path)
    assert load_demonstrations(path, episode_starts=starts).n_transitions == pairs


@pytest.mark.parametrize("name", ROBOTS)
def test_expert_episodes_have_no_false_resets(shared_data, name):
    demos = load_demonstrations(shared_data / "experts" / f"{name}-v5.npz")
    rng, std = np.random.default_rng(0), np.concatenate(demos.episodes).std(0)
    for episode in demos:
        for noise in (0, 0.05):
            assert (
                load_demonstrations(episode + noise * std * rng.normal(size=episode.shape)).n_transitions
                == 1000
            )


# pattern: (episodes, pairs, width)
GENERALIZATION_FILES = {
    "metaworld/*.npz": (25, 5000, 39),
    "humanoid/*.npz": (10, 10_000, 348),
    "dm_control/cheetah*.npz": (10, 10_000, 17),
    "dm_control/walker*.npz": (10, 10_000, 24),
    "adroit/*.npz": (25, 6704, 39),
    "pusht/*.npz": (206, 25_444, 5),
}


@pytest.mark.parametrize("pattern", GENERALIZATION_FILES)
def test_generalization_files(shared_data, pattern):
    loaded = [load_demonstrations(path) for path in (shared_data / "generalization").glob(pattern)]
    assert {(len(demos), demos.n_transitions, demos.width) for demos in loaded} == {
        GENERALIZATION_FILES[pattern]
    }


def test_edge_cases(shared_data):
    for module in ("h5py", "pyarrow", "python_calamine", "zarr"):
        pytest.importorskip(module)
    directory = shared_data / "edge_cases"
    with pytest.raises(ValueError, match=r"\[81, 182\]"):
        load_demonstrations(directory / "constant_episode.csv")
    for path in (path for path in directory.iterdir() if path.stem not in ("README", "constant_episode")):
        demos, expected = load_demonstrations(path), np.load(directory / "truth.npz")["obs"]
        if path.stem == "glitch":
            expected[40, 2] = 65535
        if path.stem == "dropout":
            expected[40, 1] = expected[[39, 41], 1].mean()
        assert [len(episode) for episode in demos] == [81, 101, 61], path
        np.testing.assert_allclose(np.concatenate(demos.episodes), expected, atol=1e-6, err_msg=str(path))
