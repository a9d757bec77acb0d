"""Random episodes, written in each library's format, are read back exactly, with their actions."""

import json
import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from sb3_mobile.data.demonstrations import load_demonstrations


@st.composite
def draw_episodes(draw):
    """Noisy sines. Multiples of 1/256 are exact in float32 and in decimal text."""
    lengths = draw(st.lists(st.integers(25, 40), min_size=2, max_size=4, unique=True))
    width, rng = draw(st.integers(2, 5)), np.random.default_rng(draw(st.integers(0, 2**16)))
    episodes = []
    for index, length in enumerate(lengths):
        rows = (
            np.sin(0.1 * np.arange(length)[:, None] + rng.uniform(0, 6, width))
            + 5 * np.arange(width)
            + 4 * index
        )
        episodes.append(np.round(256 * rng.normal(rows, 0.002)) / 256)
    return episodes


def get_actions(episode):
    """One action for each row. It identifies the row, so that a shift is detected."""
    return episode[:, :1] / 2


def make_frame(episodes):
    parts = [
        pd.DataFrame(e).add_prefix("q").assign(episode=i, action=get_actions(e)[:, 0])
        for i, e in enumerate(episodes)
    ]
    return pd.concat(parts, ignore_index=True)


def list_steps(episodes):
    return [
        (e[t], get_actions(e)[t], -1.0, e[t + 1], t == len(e) - 2)
        for e in episodes
        for t in range(len(e) - 1)
    ]


def write_table(suffix, libraries, write):
    def write_file(episodes, directory):
        for library in libraries.split():
            pytest.importorskip(library)
        write(make_frame(episodes), directory / f"a{suffix}")
        return directory / f"a{suffix}"

    return write_file


def write_hdf5(make_arrays):
    def write_file(episodes, directory):
        with pytest.importorskip("h5py").File(directory / "a.hdf5", "w") as file:
            file.update(make_arrays(episodes))
        return directory / "a.hdf5"

    return write_file


def make_robomimic_arrays(episodes):
    arrays = {"mask/train": [b"demo_0"]}
    for index, episode in enumerate(episodes):
        demo = {"actions": get_actions(episode)[:-1], "dones": np.arange(len(episode) - 1) > len(episode) - 9}
        for name, rows in (("obs", episode[:-1]), ("next_obs", episode[1:])):
            demo |= {f"{name}/eef": rows[:, :1], f"{name}/object": rows[:, 1:]}
            demo[f"{name}/agentview_image"] = np.zeros((len(rows), 4, 4, 3), np.uint8)
        arrays |= {f"data/demo_{5 * index}/{name}": values for name, values in demo.items()}
    return arrays


def make_flat_arrays(episodes, end_name, **others):
    rows = np.concatenate(episodes)
    is_last = np.concatenate([np.arange(len(e)) == len(e) - 1 for e in episodes])
    return {"observations": rows, "actions": get_actions(rows), end_name: is_last.astype(float), **others}


def make_maze_arrays(episodes):
    at_goal = np.concatenate([abs(np.arange(len(e)) - 12) < 4 for e in episodes])
    return make_flat_arrays(episodes, "timeouts", terminals=at_goal)


def make_d3rlpy_arrays(episodes):
    arrays = {"num_episodes": len(episodes), "version": "2.1"}
    for i, episode in enumerate(episodes):
        arrays |= {
            f"observations_{i}": episode,
            f"actions_{i}": get_actions(episode),
            f"terminated_{i}": False,
        }
    return arrays


def write_zarr(episodes, directory, version=3, is_zip=False):
    zarr = pytest.importorskip("zarr")
    path, rows = directory / ("a.zarr.zip" if is_zip else "a.zarr"), np.concatenate(episodes)
    store = zarr.storage.ZipStore(path, mode="w") if is_zip else zarr.storage.LocalStore(path)
    root = zarr.create_group(store, zarr_format=version)
    for name, values in {
        "data/state": rows,
        "data/action": get_actions(rows),
        "meta/episode_ends": np.cumsum([*map(len, episodes)]),
    }.items():
        root.create_array(name, data=values)
    store.close()
    return path


def make_lerobot_frame(episodes):
    rows, frame_index = np.concatenate(episodes), np.concatenate([np.arange(len(e)) for e in episodes])
    return pd.DataFrame(
        {
            "action": list(get_actions(rows)),
            "observation.environment_state": list(rows[:, 1:]),
            "observation.state": list(rows[:, :1]),
            "observation.images.top": [{"bytes": b"png", "path": "a.png"}] * len(rows),
            "timestamp": np.float32(frame_index / 30),
            "frame_index": frame_index,
            "episode_index": make_frame(episodes).episode,
            "next.done": np.roll(frame_index == 0, -1) | np.roll(frame_index == 0, -2),
            "task_index": 0,
        }
    )


def write_lerobot(episodes, directory):
    pytest.importorskip("pyarrow")
    for name in ("meta", "data/chunk-000"):
        (directory / name).mkdir(parents=True)
    (directory / "meta/info.json").write_text('{"fps": 30}')
    for index, frame in make_lerobot_frame(episodes).groupby("episode_index"):
        frame.to_parquet(directory / f"data/chunk-000/episode_{index:06}.parquet", index=False)
    return directory


def make_huggingface_dataset(episodes, directory):
    return pytest.importorskip("datasets").Dataset.from_pandas(make_lerobot_frame(episodes))


def write_matlab(make_variables):
    def write_file(episodes, directory):
        scipy.io.savemat(directory / "a.mat", make_variables(episodes))
        return directory / "a.mat"

    return write_file


def write_content(name, write, make_content):
    def write_file(episodes, directory):
        write(make_content(episodes), directory / name)
        return directory / name

    return write_file


def write_pickle(content, path):
    path.write_bytes(pickle.dumps(content))


def write_json(content, path):
    path.write_text(json.dumps(content, default=np.ndarray.tolist))


def list_dicts(episodes, convert=np.asarray):
    return [{"observations": convert(e), "actions": convert(get_actions(e)[:-1])} for e in episodes]


def write_subdirectories(episodes, directory):
    for index, episode in enumerate(episodes):
        (subdirectory := directory / f"episode_{5 * index}").mkdir()
        np.save(subdirectory / "observations.npy", episode)
        np.savetxt(subdirectory / "actions.txt", get_actions(episode)[:-1])
        (subdirectory / "metadata.json").write_text("{}")
    return directory


def fill_buffer(episodes, extra_slot_count, junk_count=0, is_dict=False):
    steps = list_steps(episodes)
    box = gym.spaces.Box(-np.inf, np.inf, episodes[0].shape[1:])
    buffer_class, space = (DictReplayBuffer, gym.spaces.Dict(q=box)) if is_dict else (ReplayBuffer, box)
    buffer = buffer_class(len(steps) + extra_slot_count, space, gym.spaces.Box(-99, 99, (1,)))
    for obs, action, reward, next_obs, done in steps[:junk_count] + steps:
        pair = ({"q": rows} if is_dict else rows for rows in (obs, next_obs))
        buffer.add(*pair, action, reward, done, [{}])
    return buffer


def get_buffer_arrays(buffer):
    return {name: getattr(buffer, name) for name in ("observations", "next_observations", "actions", "dones")}


def make_next_step_log(episodes, directory):
    """What a gymnasium vector env returns: the step after an end leads to the reset."""
    arrays = make_flat_arrays(episodes, "truncations")
    rows = arrays["observations"]
    return {
        "obs": rows[:-1],
        "next_obs": rows[1:],
        "actions": arrays["actions"][:-1],
        "truncations": arrays["truncations"][1:],
    }


def make_historian_frame(episodes, directory):
    frame = make_frame(episodes)
    return frame.assign(
        Timestamp=pd.to_datetime(frame.index + 3600 * frame.pop("episode"), unit="s", utc=True)
    )


def write_bags(storage):
    def write_files(episodes, directory):
        typesys = pytest.importorskip("rosbags.typesys")
        from rosbags import rosbag1, rosbag2

        is_ros1 = storage == "ROS1"
        store = typesys.get_typestore(typesys.Stores.ROS1_NOETIC if is_ros1 else typesys.Stores.LATEST)
        store.register(typesys.get_types_from_msg("float64 torque", "rig/msg/Command"))
        types, serialize = store.types, store.serialize_ros1 if is_ros1 else store.serialize_cdr
        for index, episode in enumerate(episodes):
            path = directory / (f"run{index}.bag" if is_ros1 else f"run{index}")
            writer = (
                rosbag1.Writer(path)
                if is_ros1
                else rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
            )
            with writer:
                states = writer.add_connection("/joint_states", "sensor_msgs/msg/JointState", typestore=store)
                commands = writer.add_connection("/command", "rig/msg/Command", typestore=store)
                for step, row in enumerate(episode):
                    nanoseconds = 10**9 + 5 * 10**7 * step
                    stamp = types["builtin_interfaces/msg/Time"](*divmod(nanoseconds, 10**9))
                    header = types["std_msgs/msg/Header"](*[step] * is_ros1, stamp, "base")
                    order = np.roll(np.arange(len(row)), step)
                    state = types[states.msgtype](
                        header, [f"j{i}" for i in order], row[order], np.zeros(0), np.zeros(0)
                    )
                    writer.write(states, nanoseconds, serialize(state, states.msgtype))
                    writer.write(
                        commands,
                        nanoseconds,
                        serialize(types[commands.msgtype](row[0] / 2), commands.msgtype),
                    )
        return directory

    return write_files


SOURCES = {
    "parquet": write_table(".parquet", "pyarrow", pd.DataFrame.to_parquet),
    "feather": write_table(".feather", "pyarrow", pd.DataFrame.to_feather),
    "excel": write_table(".xlsx", "openpyxl python_calamine", pd.DataFrame.to_excel),
    "csv with index": write_table(".csv", "pandas", pd.DataFrame.to_csv),
    "json lines": write_table(
        ".jsonl", "pandas", lambda frame, path: frame.to_json(path, orient="records", lines=True)
    ),
    "json columns": write_table(".json", "pandas", pd.DataFrame.to_json),
    "json split": write_table(".json", "pandas", lambda frame, path: frame.to_json(path, orient="split")),
    "json episodes": write_content("a.json", write_json, list_dicts),
    "json step lists": write_content("a.json", write_json, list_steps),
    "robomimic": write_hdf5(make_robomimic_arrays),
    "d4rl maze": write_hdf5(make_maze_arrays),
    "d3rlpy 1": write_hdf5(lambda episodes: make_flat_arrays(episodes, "episode_terminals")),
    "d3rlpy 2": write_hdf5(make_d3rlpy_arrays),
    "zarr 2": lambda episodes, directory: write_zarr(episodes, directory, version=2),
    "zarr 3": write_zarr,
    "zarr zip": lambda episodes, directory: write_zarr(episodes, directory, version=2, is_zip=True),
    "lerobot": write_lerobot,
    "hugging face": make_huggingface_dataset,
    "matlab matrices": write_matlab(lambda episodes: make_flat_arrays(episodes, "done")),
    "matlab structs, time last": write_matlab(lambda episodes: {"runs": list_dicts(episodes, np.transpose)}),
    "torch tensors": write_content("a.pt", torch.save, lambda episodes: list_dicts(episodes, torch.tensor)),
    "torch arrays": write_content("a.pt", torch.save, list_dicts),
    "step tuples": write_content("a.pkl", write_pickle, list_steps),
    "subdirectories": write_subdirectories,
    "half-full buffer": lambda episodes, _: fill_buffer(episodes, 100),
    "half-full Dict buffer": lambda episodes, _: fill_buffer(episodes, 100, is_dict=True),
    "half-full arrays": lambda episodes, _: get_buffer_arrays(fill_buffer(episodes, 100)),
    "half-full flat arrays": lambda e, _: {
        n: v[:, 0] for n, v in get_buffer_arrays(fill_buffer(e, 100)).items()
    },
    "wrapped buffer": lambda episodes, _: fill_buffer(episodes, 0, junk_count=7),
    "pickled buffer": write_content("a.pkl", write_pickle, lambda episodes: fill_buffer(episodes, 9)),
    "next-step reset": make_next_step_log,
    "historian": make_historian_frame,
    **{f"bag {storage}": write_bags(storage) for storage in ("ROS1", "SQLITE3", "MCAP")},
}


@pytest.mark.parametrize("name", SOURCES)
@settings(max_examples=4, derandomize=True, deadline=None, database=None)
@given(draw_episodes())
def test_source_round_trip(tmp_path_factory, name, episodes):
    source = SOURCES[name](episodes, tmp_path_factory.mktemp("source"))
    keywords = {"action_columns": ["/command/torque"]} if name.startswith("bag") else {"with_actions": True}
    demos = load_demonstrations(source, **keywords)
    np.testing.assert_equal(demos.episodes, tuple(episodes))
    np.testing.assert_equal([a.ravel() for a in demos.actions], [get_actions(e)[:-1, 0] for e in episodes])


def test_wrapped_buffer_arrays_join_the_episode_that_spans_the_last_slot(pendulum, assert_episodes):
    demos = load_demonstrations(get_buffer_arrays(fill_buffer(pendulum, -30)))
    assert_episodes(demos, [pendulum[0][30:], *pendulum[1:]])


def test_bag_with_several_topics_needs_columns(tmp_path, pendulum, assert_episodes):
    path = next(write_bags("MCAP")([np.float64(pendulum[0])], tmp_path).glob("*/*.mcap"))
    with pytest.raises(ValueError, match=r"topics \['/joint_states', '/command'\].*columns="):
        load_demonstrations(path)
    demos = load_demonstrations(path, columns=["/joint_states/position/j2", "/command"])
    assert_episodes(demos, [np.c_[pendulum[0][:, 2], pendulum[0][:, 0] / 2]])
    assert demos.names == ("/joint_states/position/j2", "/command/torque")
    np.testing.assert_allclose(np.diff(demos.times[0]), 0.05)
