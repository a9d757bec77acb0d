import gzip
import os
import pickle
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

from sb3_mobile.data.demonstrations import load_demonstrations

ROWS = np.arange(12.0).reshape(6, 2)


class MkdirPayload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["a.pkl", "a.npy", "a.npz"])
def test_code_in_a_file_is_named_and_not_run(tmp_path, name):
    payload = np.array([MkdirPayload(tmp_path / "ran")])
    with (tmp_path / name).open("wb") as file:
        if name == "a.npz":
            np.savez(file, obs=payload)
        else:
            pickle.dump(payload, file) if name == "a.pkl" else np.save(file, payload)
    with pytest.raises(ValueError, match=r"asks for \w+\.mkdir"):
        load_demonstrations(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_plain_object_arrays_load_and_unused_ones_are_not_opened(tmp_path, assert_episodes):
    starts = np.array([True, False, False, np.array([True]), np.array([False]), False], object)
    np.savez(tmp_path / "a.npz", obs=ROWS, episode_starts=starts, infos=[MkdirPayload(tmp_path / "ran")])
    np.save(tmp_path / "ragged.npy", np.array([ROWS[:2], ROWS[2:]], object))
    np.save(tmp_path / "dict.npy", {"obs": ROWS, "lengths": [3, 3]})
    assert_episodes(load_demonstrations(tmp_path / "a.npz"), [ROWS[:3], ROWS[3:]])
    assert_episodes(load_demonstrations(tmp_path / "ragged.npy"), [ROWS[:2], ROWS[2:]])
    assert_episodes(load_demonstrations(tmp_path / "dict.npy"), [ROWS[:3], ROWS[3:]])


def test_episodes_dumped_one_after_another(tmp_path, assert_episodes):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(ROWS[:2]) + pickle.dumps(ROWS[2:]))
    assert_episodes(load_demonstrations(tmp_path / "a.pkl"), [ROWS[:2], ROWS[2:]])


def test_links_and_paths_in_files_are_not_followed(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["observations"] = ROWS
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["observations"] = h5py.ExternalLink(tmp_path / "other.h5", "observations")
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file.create_dataset("observations", (6, 2), "f8", external=str(tmp_path / "other.h5"))
    for name in ("link.h5", "raw.h5"):
        with pytest.raises(ValueError, match="Links are not followed"):
            load_demonstrations(tmp_path / name)
    for paths in ([str(tmp_path / "other.h5")], str(tmp_path / "other.h5")):
        (tmp_path / "a.pkl").write_bytes(pickle.dumps(paths))
        with pytest.raises(ValueError, match="got a str"):
            load_demonstrations(tmp_path / "a.pkl")


def test_the_size_limit_counts_unpacked_bytes(tmp_path):
    rows = np.ones((20_000, 2))
    np.save(tmp_path / "a.npy", rows)
    np.savez_compressed(tmp_path / "a.npz", obs=rows)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1.0,1.0\n" * 20_000))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([rows[:100]] * 200))
    load_demonstrations(rows).save(tmp_path / "a.demos")
    for path in tmp_path.iterdir():
        assert load_demonstrations(path).width == 2
        with pytest.raises(ValueError, match=r"size limit of 100,000.*max_bytes="):
            load_demonstrations(path, max_bytes=100_000)


def test_a_huge_hdf5_dataset_is_refused_by_its_shape(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("observations", (10**11, 4), "f4", chunks=(100, 4))
    with pytest.raises(ValueError, match="size limit"):
        load_demonstrations(tmp_path / "a.h5")


def test_truncated_files_are_reported_by_name(tmp_path):
    np.save(tmp_path / "a.npy", ROWS)
    np.savez(tmp_path / "a.npz", obs=ROWS)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([ROWS]))
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1.5,2\n2.5,3\n"))
    for path in tmp_path.iterdir():
        whole = path.read_bytes()
        for size in range(0, len(whole), 11):
            path.write_bytes(whole[:size])
            with pytest.raises(ValueError, match=path.name):
                load_demonstrations(path)


def test_missing_files_and_extras(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="nothing"):
        load_demonstrations(tmp_path / "nothing.npz")
    with pytest.raises(ValueError, match="no episode files"):
        load_demonstrations(tmp_path)
    (tmp_path / "a.h5").write_bytes(b"\x89HDF\r\n")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[datasets\]"'):
        load_demonstrations(tmp_path / "a.h5")


def test_imitation_objects_and_directories(tmp_path, cartpole, assert_episodes):
    serialize = pytest.importorskip("imitation.data.serialize")
    from imitation.data import rollout, types

    trajectories = [types.Trajectory(e, np.arange(len(e) - 1), None, i == 0) for i, e in enumerate(cartpole)]
    serialize.save(tmp_path, trajectories)
    for source in (
        trajectories,
        rollout.flatten_trajectories(trajectories),
        tmp_path,
        serialize.load(tmp_path),
    ):
        demos = load_demonstrations(source, with_actions=True)
        assert_episodes(demos, cartpole)
        np.testing.assert_equal(demos.actions, tuple(trajectory.acts for trajectory in trajectories))
    keyed = [
        types.Trajectory(types.DictObs({"b": e[:, 2:], "a": e[:, :2]}), e[1:], None, True) for e in cartpole
    ]
    assert_episodes(load_demonstrations(keyed), cartpole)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("is_dict", [False, True])
@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_minari_datasets(tmp_path, monkeypatch, assert_episodes, data_format, is_dict):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [ROWS[: 3 + i % 3] + 20 * i for i in range(11)]
    box = gym.spaces.Box(-np.inf, np.inf, (1 if is_dict else 2,), np.float64)
    buffers = [
        EpisodeBuffer(
            observations={"b": e[:, 1:], "a": e[:, :1]} if is_dict else e,
            actions=np.arange(len(e) - 1),
            rewards=[0.0] * (len(e) - 1),
            terminations=[False] * (len(e) - 2) + [True],
            truncations=[False] * (len(e) - 1),
        )
        for e in episodes
    ]
    dataset = minari.create_dataset_from_buffers(
        "line/expert-v0",
        buffers,
        observation_space=gym.spaces.Dict(a=box, b=box) if is_dict else box,
        action_space=gym.spaces.Discrete(9),
        data_format=data_format,
    )
    for source in (dataset, "line/expert-v0", tmp_path / "line" / "expert-v0"):
        demos = load_demonstrations(source, with_actions=True)
        assert_episodes(demos, episodes)
        np.testing.assert_equal(demos.actions, tuple(buffer.actions for buffer in buffers))


@pytest.mark.parametrize("protocol", [2, 5])
def test_pickled_arrays_keep_their_byte_order_and_axis_order(tmp_path, assert_episodes, protocol):
    episodes = [ROWS.astype(">f8"), np.asfortranarray(ROWS), ROWS.reshape(2, 6, 1).transpose(1, 2, 0)]
    extras = {"seed": np.int64(3), "name": np.array(["a"]), "at": np.array(["2024-05-01"], "M8[D]")}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([{"obs": e} | extras for e in episodes], protocol))
    assert_episodes(load_demonstrations(tmp_path / "a.pkl"), [e.reshape(6, 2) for e in episodes])


@pytest.mark.parametrize(
    ("name", "content", "module", "extra"),
    [
        ("a.parquet", b"PAR1", "pyarrow", "datasets"),
        ("a.xlsx", b"PK", "python_calamine", "excel"),
        ("a.mcap", b"\x89MCAP0", "rosbags.rosbag2", "ros"),
        ("a.zarr/.zgroup", b"{}", "zarr", "zarr"),
    ],
)
def test_missing_extra_is_named(tmp_path, monkeypatch, name, content, module, extra):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"\[{extra}\]"):
        load_demonstrations(tmp_path / name.removesuffix("/.zgroup"))


def test_code_in_a_torch_file_is_not_run(tmp_path):
    torch.save({"obs": MkdirPayload(tmp_path / "ran")}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match="could run code"):
        load_demonstrations(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


def test_directory_reads_or_reports_every_file(tmp_path, pendulum, assert_episodes):
    for name, episode in zip(("a.csv", "b.out", "c.TXT"), pendulum, strict=True):
        np.savetxt(tmp_path / name, episode)
    for name in ("a.json", "plot.png"):
        (tmp_path / name).write_text("{}")
    demos = load_demonstrations(tmp_path)
    assert_episodes(demos, pendulum)
    assert "Ignored the files [a.json, plot.png]: not recordings." in demos.notes
    (tmp_path / "d.bin").write_bytes(bytes(range(9)))
    with pytest.raises(ValueError, match=r"d\.bin"):
        load_demonstrations(tmp_path)
    np.save(tmp_path / "a.npy", pendulum[0])
    with pytest.raises(ValueError, match="one episode in two formats"):
        load_demonstrations(tmp_path)


def test_subdirectories_with_one_file_per_key(tmp_path, pendulum, assert_episodes):
    for index, episode in enumerate(pendulum):
        (tmp_path / f"run{index}").mkdir()
        np.save(tmp_path / f"run{index}/qpos.npy", episode[:, :2])
        np.save(tmp_path / f"run{index}/qvel.npy", episode[:, 2])
    assert_episodes(load_demonstrations(tmp_path), pendulum)


def test_workbook_with_a_sheet_per_episode(tmp_path, pendulum, assert_episodes):
    pytest.importorskip("openpyxl")
    pytest.importorskip("python_calamine")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        pd.DataFrame({"Notes": ["Recorded in March"]}).to_excel(writer, sheet_name="About", index=False)
        for index, episode in enumerate(pendulum):
            frame = pd.DataFrame(episode, columns=["cos", "sin", "speed"])
            frame.to_excel(writer, sheet_name=f"Run {index}", index=False, startrow=2, startcol=1)
    assert_episodes(load_demonstrations(tmp_path / "a.xlsx"), pendulum)


def test_matlab_hdf5_cell_array(tmp_path, pendulum, assert_episodes):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        cells = [file.create_dataset(f"#refs#/{i}", data=episode.T).ref for i, episode in enumerate(pendulum)]
        file["runs"] = np.array(cells, h5py.ref_dtype)[:, None]
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    assert_episodes(load_demonstrations(tmp_path / "a.mat"), pendulum)


def test_column_files_may_share_a_prefix(tmp_path, pendulum, assert_episodes):
    np.savetxt(tmp_path / "Pendulum-v1_expert_states.dat", pendulum[0])
    np.savetxt(tmp_path / "Pendulum-v1_expert_actions.dat", np.arange(80))
    demos = load_demonstrations(tmp_path, with_actions=True)
    assert_episodes(demos, pendulum[:1])
    assert demos.actions[0].tolist() == list(range(80))


def test_consecutive_arrays_in_one_npy_file_are_all_read(tmp_path, pendulum, assert_episodes):
    path = tmp_path / "episodes.npy"
    with path.open("wb") as file:
        for episode in pendulum:
            np.save(file, episode)
    assert_episodes(load_demonstrations(path), pendulum)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match="truncated"):
        load_demonstrations(path)
