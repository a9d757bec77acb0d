import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest

from sb3_mobile.data.demonstrations import example_demonstrations, load_demonstrations


def test_demonstrations_are_read_only_copies():
    rows = np.arange(6.0).reshape(3, 2)
    demos = load_demonstrations([rows])
    rows[0, 0] = 9
    assert demos.episodes[0][0, 0] == 0
    assert load_demonstrations(demos) is demos
    for episode in (demos[0], copy.deepcopy(demos)[0]):
        with pytest.raises(ValueError, match="read-only"):
            episode[0, 0] = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        demos.episodes = ()


def test_slices_and_examples():
    demos = example_demonstrations("Pendulum-v1")[:3]
    assert (len(demos), demos.n_transitions, demos.width) == (3, 600, 3)
    assert load_demonstrations(demos, columns=[0, 1]).width == 2
    with pytest.raises(ValueError, match="Pendulum-v1"):
        example_demonstrations("Pendulum-v0")


def test_saving_keeps_keys_times_and_repeated_rows(tmp_path):
    x = np.arange(4, dtype=np.float32)
    demos = load_demonstrations([{"obs": {"a": x + k, "b": x}, "time": x / 2} for k in (0, 3)])
    demos = dataclasses.replace(demos, episodes=(demos[0], demos[0][::-1]))
    demos.save(tmp_path / "expert")
    loaded = load_demonstrations(tmp_path / "expert")
    np.testing.assert_equal((loaded.episodes, loaded.times), (demos.episodes, demos.times))
    assert loaded.keys == (("a", 1), ("b", 1))
    assert loaded[0].dtype == np.float32


def test_resample_reconstructs_half_rate_recordings():
    demos = example_demonstrations("Pendulum-v1")
    restored = load_demonstrations([episode[::2] for episode in demos]).resample(0.05, rate=10)
    rows = np.concatenate(demos.episodes)
    assert restored.n_transitions == demos.n_transitions
    assert (np.abs(np.concatenate(restored.episodes) - rows).mean(0) < 0.02 * rows.std(0)).all()


@pytest.mark.parametrize("as_dates", [False, True])
def test_resample_with_irregular_timestamps_and_a_gap(assert_episodes, as_dates):
    time = np.array([0, 0.1, 0.25, 0.3, 0.4, 5, 5.1, 5.2])
    stamps = (pd.Timestamp("2024-05-01") + pd.to_timedelta(time, "s")).astype(str) if as_dates else time
    demos = load_demonstrations(pd.DataFrame({"Time (s)": stamps, "x": 3 * time}), episode_starts=[0])
    assert_episodes(demos.resample(0.2), [[[0], [0.6], [1.2]], [[15], [15.6]]])


def test_resample_unwraps_angles_and_holds_flags():
    time = np.arange(81) / 2
    rows = np.c_[(0.5 * time + np.pi) % (2 * np.pi) - np.pi, time >= 20]
    np.testing.assert_allclose(load_demonstrations([rows[::2]]).resample(0.5, rate=1)[0], rows, atol=1e-9)


@pytest.mark.parametrize(
    ("times", "keywords", "message"),
    [
        (None, {"dt": 0.1}, "rate="),
        (None, {"dt": 0, "rate": 5}, "positive"),
        (None, {"dt": 50, "rate": 5}, "shorter than"),
        ([0, 1, 1], {"dt": 0.5}, "episode 0, row 2"),
        ([0, 50, 100], {"dt": 0.05}, "unit of the time column"),
    ],
)
def test_resample_reports_invalid_input(times, keywords, message):
    with pytest.raises(ValueError, match=message):
        load_demonstrations({"obs": np.arange(3.0), "time": times}).resample(**keywords)


def test_resample_interpolates_encoder_counts():
    counts = np.round(500 * np.sin(np.arange(81) / 10))[:, None]
    np.testing.assert_allclose(load_demonstrations([counts[::2]]).resample(0.5, rate=1)[0], counts, atol=2)
