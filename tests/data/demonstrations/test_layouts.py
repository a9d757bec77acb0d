"""Every layout gives back the episodes that were put in."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_mobile.data.demonstrations import load_demonstrations

fast_settings = settings(max_examples=15, derandomize=True, deadline=None, database=None)


@st.composite
def draw_episodes(draw):
    """Straight lines, so that only the markers can tell where an episode ends."""
    lengths = draw(st.lists(st.integers(2, 9), min_size=1, max_size=12))
    slope = np.arange(1, draw(st.integers(1, 4)) + 1) / 4
    return np.split(0.5 + np.arange(sum(lengths))[:, None] * slope, np.cumsum(lengths)[:-1])


def join_rows(episodes):
    return np.concatenate(episodes)


def count_rows(episodes):
    return np.array([len(episode) for episode in episodes])


def get_step_indices(episodes):
    return np.concatenate([np.arange(len(episode)) for episode in episodes])


def get_last_flags(episodes):
    return np.roll(get_step_indices(episodes) == 0, -1)


def get_episode_ids(episodes):
    return np.repeat(np.arange(len(episodes)), count_rows(episodes))


def make_transitions(episodes):
    return {"obs": join_rows([e[:-1] for e in episodes]), "next_obs": join_rows([e[1:] for e in episodes])}


def make_frame(episodes, **markers):
    return pd.DataFrame(join_rows(episodes)).add_prefix("q").assign(**markers)


ARRAY_LAYOUTS = {
    "lengths in rows": lambda e: {"obs": join_rows(e), "lengths": count_rows(e)},
    "lengths in steps": lambda e: {"obs": join_rows(e), "lengths": count_rows(e) - 1},
    "start flags": lambda e: {"obs": join_rows(e), "episode_starts": get_step_indices(e) == 0},
    "start rows": lambda e: {"states": join_rows(e), "starts": np.flatnonzero(get_step_indices(e) == 0)},
    "ends": lambda e: {"state": join_rows(e), "episode_ends": np.cumsum(count_rows(e))},
    "dones by row": lambda e: {"obs": join_rows(e), "dones": get_last_flags(e)},
    "terminals and timeouts": lambda e: {
        "observations": join_rows(e),
        "terminals": get_last_flags(e) & (get_episode_ids(e) % 2 == 0),
        "timeouts": get_last_flags(e) & (get_episode_ids(e) % 2 == 1),
    },
    "indices": lambda e: {"obs": join_rows(e), "indices": np.cumsum(count_rows(e) - 1)[:-1]},
    "episode numbers": lambda e: {"obs": join_rows(e), "episode": get_episode_ids(e)},
    "next_obs": make_transitions,
    "next_obs and dones": lambda e: make_transitions(e) | {"dones": get_last_flags([x[1:] for x in e])},
    "an array for each episode": lambda e: {f"episode_{i}": episode for i, episode in enumerate(e)},
}
TABLE_LAYOUTS = {
    "episode": lambda e: make_frame(e, episode=get_episode_ids(e)),
    "episode names": lambda e: make_frame(e, Episode_ID=[f"run {i}" for i in get_episode_ids(e)]),
    "episode, and done before the final row": lambda e: make_frame(
        e, episode=get_episode_ids(e), done=np.roll(get_last_flags(e), -1)
    ),
    "step": lambda e: make_frame(e, step=get_step_indices(e)),
    "done": lambda e: make_frame(e, done=get_last_flags(e), action=1, reward=0.5),
    "next_obs": lambda e: pd.concat(
        [pd.DataFrame(block).add_prefix(f"{name}_") for name, block in make_transitions(e).items()], axis=1
    ),
}
PLAIN_LAYOUTS = {
    "arrays": list,
    "nested lists": lambda e: [episode.tolist() for episode in e],
    "dicts": lambda e: [{"observation": episode, "action": None} for episode in e],
    "dicts with next_obs": lambda e: [make_transitions([episode]) for episode in e],
    "tuples": lambda e: [(episode, np.zeros(len(episode) - 1)) for episode in e],
    "dict of lists": lambda e: {"obs": list(e), "acts": [None] * len(e)},
    "a flag for each episode": lambda e: {"obs": list(e), "terminal": np.arange(len(e)) % 2},
    "wrapped": lambda e: {"trajectories": list(e), "env": "Line-v0"},
    "step dicts": lambda e: [[{"obs": row, "action": 0} for row in episode] for episode in e],
    "step tuples": lambda e: [[(row, 0, 1.0) for row in episode] for episode in e],
    "dones by step": lambda e: {"obs": join_rows(e), "dones": get_last_flags([x[1:] for x in e])},
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("layouts")


@pytest.mark.parametrize("layout", ARRAY_LAYOUTS)
@fast_settings
@given(draw_episodes())
def test_npz_and_hdf5(directory, assert_episodes, layout, episodes):
    arrays = ARRAY_LAYOUTS[layout](episodes)
    np.savez_compressed(directory / "a.npz", **arrays)
    assert_episodes(load_demonstrations(directory / "a.npz"), episodes)
    with pytest.importorskip("h5py").File(directory / "a.h5", "w") as file:
        file.update(arrays)
    assert_episodes(load_demonstrations(directory / "a.h5"), episodes)


@pytest.mark.parametrize("layout", TABLE_LAYOUTS)
@fast_settings
@given(draw_episodes())
def test_frames_and_csv(directory, assert_episodes, layout, episodes):
    frame = TABLE_LAYOUTS[layout](episodes)
    frame.to_csv(directory / "a.csv", index=False)
    assert_episodes(load_demonstrations(frame), episodes)
    assert_episodes(load_demonstrations(directory / "a.csv"), episodes)


@pytest.mark.parametrize("layout", PLAIN_LAYOUTS)
@fast_settings
@given(draw_episodes(), st.integers(0, 5))
def test_containers_and_their_pickles(directory, assert_episodes, layout, episodes, protocol):
    source = PLAIN_LAYOUTS[layout](episodes)
    (directory / "a.pkl").write_bytes(pickle.dumps(source, protocol))
    assert_episodes(load_demonstrations(source), episodes)
    assert_episodes(load_demonstrations(directory / "a.pkl"), episodes)


@pytest.mark.parametrize("suffix", [".npy", ".csv"])
@fast_settings
@given(draw_episodes())
def test_directory_with_one_file_per_episode(tmp_path_factory, assert_episodes, suffix, episodes):
    directory = tmp_path_factory.mktemp("episodes")
    (directory / "README.txt").write_text("Recorded on Tuesday")
    for number, episode in enumerate(episodes):
        (np.save if suffix == ".npy" else np.savetxt)(directory / f"run{number}{suffix}", episode)
    assert_episodes(load_demonstrations(directory), episodes)


@fast_settings
@given(draw_episodes())
def test_episode_starts_and_saved_file(directory, assert_episodes, episodes):
    actions = np.arange(len(join_rows(episodes)) - len(episodes))
    source = {"obs": join_rows(episodes), "acts": actions}
    demos = load_demonstrations(source, episode_starts=get_step_indices(episodes) == 0, with_actions=True)
    demos.save(directory / "saved.demos")
    loaded = load_demonstrations(directory / "saved.demos", with_actions=True)
    assert_episodes(loaded, episodes)
    np.testing.assert_array_equal(np.concatenate(loaded.actions), actions)


@fast_settings
@given(draw_episodes())
def test_a_padded_stack_with_lengths(assert_episodes, episodes):
    stack = np.stack([np.pad(e, ((0, count_rows(episodes).max() - len(e)), (0, 0))) for e in episodes])
    for lengths in (count_rows(episodes), count_rows(episodes) - 1):
        assert_episodes(load_demonstrations({"obs": stack, "lengths": lengths}), episodes)


def test_time_major_and_padded_stacks_are_rejected(cartpole, assert_episodes):
    stack = np.stack([episode[:400] for episode in cartpole])[:, :, :1]
    assert_episodes(load_demonstrations(stack), stack)
    for by_step in (stack.swapaxes(0, 1), list(stack.swapaxes(0, 1))):
        with pytest.raises(ValueError, match="swapaxes"):
            load_demonstrations(by_step)
    alike = stack[0, :10] + np.random.default_rng(0).normal(0, 1e-6, (50, 10, 1))
    assert_episodes(load_demonstrations(alike), alike)
    stack[1, 300:] = 0
    with pytest.raises(ValueError, match=r"Episode 1 .* padding"):
        load_demonstrations(stack)


def test_a_generator_may_reuse_its_buffer(assert_episodes):
    def record(buffer):
        for offset in (0, 10):
            buffer[:] = offset + np.arange(3)[:, None]
            yield {"obs": buffer}

    assert_episodes(load_demonstrations(record(np.empty((3, 1)))), [[[0], [1], [2]], [[10], [11], [12]]])


def test_observations_are_flattened_in_c_order_and_dicts_in_key_order(assert_episodes):
    grids = np.arange(24.0).reshape(4, 2, 3)
    flat = grids.reshape(4, 6)
    assert_episodes(load_demonstrations([np.asfortranarray(grids)]), [flat])
    assert_episodes(load_demonstrations({"obs": grids, "lengths": [2, 2]}), [flat[:2], flat[2:]])
    assert_episodes(load_demonstrations({"obs": grids, "dones": [0, 1, 0, 1]}), [flat[:2], flat[2:]])
    observations = {"z": flat[:, 0], "a": grids}
    by_step = [{"z": z, "a": a} for z, a in zip(flat[:, 0], grids, strict=True)]
    for source in ([{"obs": observations}], [observations], [by_step]):
        demos = load_demonstrations(source)
        assert demos.keys == (("a", 6), ("z", 1))
        assert_episodes(demos, [np.c_[flat, flat[:, 0]]])
    assert_episodes(load_demonstrations([observations], columns=["z", "a"]), [np.c_[flat[:, 0], flat]])


def test_actions_and_rewards_are_not_read_by_default():
    class Episode:
        obs = np.arange(6.0).reshape(3, 2)

        @property
        def acts(self):
            raise RuntimeError("read")

        rews = acts

    assert load_demonstrations([Episode()]).actions is None
    assert load_demonstrations([Episode.obs], with_actions=True).actions is None
    with pytest.raises(RuntimeError):
        load_demonstrations([Episode()], with_actions=True)


def test_actions_stored_by_row_lose_each_episodes_last():
    source = {"obs": np.arange(5.0), "actions": [10, 11, 12, 13, 14], "dones": [0, 0, 1, 0, 1]}
    assert [a.tolist() for a in load_demonstrations(source, with_actions=True).actions] == [[10, 11], [13]]


@pytest.mark.parametrize(
    ("source", "keywords", "message"),
    [
        ([], {}, "empty"),
        ([np.ones((0, 2))], {}, "empty"),
        (np.ones((1, 2)), {}, "one row"),
        ([np.ones((3, 2)), np.ones((1, 2))], {}, "Episode 1 has only one row"),
        ([np.ones((3, 2)), np.ones((3, 4))], {}, "Episode 1 has width 4, but episode 0 has width 2"),
        ([np.ones((3, 2)), [[1, 1], [1, 1], [1, np.nan]]], {}, "NaN.* episode 1, row 2, column 1"),
        ([[[1, 1], [np.inf, 1]]], {}, "infinity in episode 0, row 1"),
        ([np.ma.masked_equal(np.eye(2), 0)], {}, "NaN"),
        ([np.ones((3, 2), complex)], {}, "not real numbers"),
        (None, {}, "NoneType"),
        ({"actions": np.ones(3)}, {}, "no observations"),
        ({"obs": np.ones((9, 2)), "lengths": [3, 3]}, {}, "adds up to 6 .* 9 rows"),
        ({"obs": np.ones((9, 2)), "dones": [0, 1, 0, 1]}, {}, "4 flags"),
        ({"obs": np.ones((4, 2)), "episode": [0, 1, 0, 1]}, {}, "interleaved"),
        ({"obs": np.ones((4, 2)), "step": [3, 2, 1, 0]}, {}, "does not count upwards"),
        ({"obs": np.ones((4, 2)), "acts": [1]}, {"with_actions": True}, "do not line up"),
        (np.ones((4, 2)), {"columns": [2]}, "no column 2"),
        (np.ones((4, 2)), {"columns": [True, False]}, "names or indices"),
        (np.ones((4, 2)), {"episode_starts": [0, 4]}, "from 0 to 3"),
        (np.ones((8, 2)), {"episode_length": 3}, "make 4"),
        (np.ones((8, 2)), {"episode_length": 5}, "episode_starts="),
    ],
)
def test_bad_input_is_refused_with_its_cause(source, keywords, message):
    with pytest.raises(ValueError, match=message):
        load_demonstrations(source, **keywords)


def test_mask_removes_padding(pendulum, assert_episodes):
    mask = np.arange(101) < np.array([len(episode) for episode in pendulum])[:, None]
    padded = np.full((*mask.shape, 3), -1.0)
    padded[mask] = np.concatenate(pendulum)
    assert_episodes(load_demonstrations({"obs": padded, "mask": mask}), pendulum)


def test_numbered_trials_of_equal_length_are_episodes(pendulum, assert_episodes):
    episodes = [episode[:60] for episode in pendulum]
    assert_episodes(load_demonstrations({f"trial{i}": rows for i, rows in enumerate(episodes)}), episodes)
