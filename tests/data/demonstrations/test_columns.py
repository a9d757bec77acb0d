import numpy as np
import pandas as pd
import pytest

from sb3_mobile.data.demonstrations import Demonstrations, load_demonstrations

NAMES = ["cos", "sin", "speed"]


@pytest.fixture
def frame(pendulum):
    return pd.DataFrame(pendulum[0], columns=NAMES)


@pytest.mark.parametrize(
    "name",
    [
        "seconds",
        "sim_time",
        "Elapsed (s)",
        "t",
        "T",
        "%time",
        "Unnamed: 0",
        "field.header.seq",
        "header.stamp.sec",
        "sample",
    ],
)
def test_clocks_and_counters_are_not_coordinates(frame, pendulum, assert_episodes, name):
    frame.insert(0, name, np.arange(len(frame)))
    demos = load_demonstrations(frame)
    assert_episodes(demos, pendulum[:1])
    assert any(name in note for note in demos.notes)
    assert load_demonstrations(frame, columns=[name, "cos"]).names == (name, "cos")


def test_ros_stamp_combines_seconds_and_nanoseconds(frame):
    seconds, nanoseconds = np.divmod(np.arange(len(frame)) * 50_000_000, 10**9)
    header = {"header.stamp.sec": seconds, "header.stamp.nanosec": nanoseconds, "header.frame_id": "link1"}
    demos = load_demonstrations(frame.assign(**header))
    assert demos.names == tuple(NAMES)
    np.testing.assert_allclose(np.diff(demos.times[0]), 0.05)


@pytest.mark.parametrize("name", ["T", "T (K)", "time_to_go", "return_temp", "act_speed", "next_waypoint"])
def test_coordinates_with_misleading_names_are_kept(frame, name):
    assert load_demonstrations(frame.rename(columns={"sin": name})).names == ("cos", name, "speed")


def test_rising_temperature_is_ambiguous_unless_named_or_beside_a_clock(frame):
    arrays = {"T": 80 - 60 * np.exp(-np.arange(len(frame)) / 20), "p": frame.cos.to_numpy()}
    for source in (arrays, pd.DataFrame(arrays)):
        with pytest.raises(ValueError, match=r"time_column='T'.*columns="):
            load_demonstrations(source)
        np.testing.assert_array_equal(load_demonstrations(source, columns=["T", "p"])[0][:, 0], arrays["T"])
        assert load_demonstrations(source, time_column="T").width == 1
    assert load_demonstrations(pd.DataFrame(arrays).assign(time=frame.index)).names == ("T", "p")


def test_mode_column_named_state_never_replaces_the_coordinates(frame):
    assert load_demonstrations(frame.assign(state="RUN")).names == tuple(NAMES)
    for name in ("state", "state_id"):
        with pytest.raises(ValueError, match=f"'{name}' could be.*columns="):
            load_demonstrations(frame.assign(**{name: 2}))
    assert load_demonstrations(frame.assign(state=2), columns=NAMES).names == tuple(NAMES)


def test_next_columns_are_matched_by_name(frame, pendulum, assert_episodes):
    source = frame[:-1].assign(**{f"next_{name}": frame[name].to_numpy()[1:] for name in reversed(NAMES)})
    assert_episodes(load_demonstrations(source), pendulum[:1])
    assert_episodes(load_demonstrations(source, columns=["speed"]), [pendulum[0][:, 2:]])


def test_obs2_is_a_component_beside_obs1(frame, pendulum, assert_episodes):
    assert_episodes(load_demonstrations(frame.set_axis(["obs1", "obs2", "obs3"], axis=1)), pendulum[:1])


def test_action_columns_are_removed_from_the_observation(frame):
    demos = load_demonstrations(frame, action_columns=["speed", "cos"])
    assert demos.names == ("sin",)
    np.testing.assert_array_equal(demos.actions[0], frame[["speed", "cos"]][:-1])


@pytest.mark.parametrize("name", ["wrist_image", "wrist"])
def test_images_are_read_only_if_requested(tmp_path, pendulum, assert_episodes, name):
    with pytest.importorskip("h5py").File(tmp_path / "a.hdf5", "w") as file:
        file["observations/qpos"] = pendulum[0]
        file.create_dataset(f"observations/{name}", (81, 48, 64, 3), np.uint8)
    demos = load_demonstrations(tmp_path / "a.hdf5", max_bytes=10_000)
    assert_episodes(demos, pendulum[:1])
    assert any(name in note and "images" in note for note in demos.notes)
    assert load_demonstrations(tmp_path / "a.hdf5", columns=[name]).width == 48 * 64 * 3


def test_state_is_used_if_the_observation_is_an_image(tmp_path, pendulum, assert_episodes):
    np.savez(tmp_path / "a.npz", obs=np.zeros((81, 32, 32, 3), np.uint8), state=pendulum[0])
    assert_episodes(load_demonstrations(tmp_path / "a.npz", max_bytes=10_000), pendulum[:1])


def test_keys_per_joint_with_split_points_and_metadata(pendulum, assert_episodes):
    arrays = dict(zip(NAMES, np.concatenate(pendulum).T, strict=True)) | {"dt": 0.05, "robot": "arm"}
    for split_points in ([0, 81, 182, 243], [81, 182]):
        assert_episodes(load_demonstrations(arrays | {"split_points": split_points}), pendulum)


def test_time_last_arrays_are_transposed(pendulum, assert_episodes):
    equal = [episode[:60] for episode in pendulum]
    assert_episodes(load_demonstrations([episode.T for episode in pendulum]), pendulum)
    assert_episodes(load_demonstrations(np.stack(equal).swapaxes(1, 2)), equal)
    assert_episodes(load_demonstrations(pendulum[0].T), pendulum[:1])
    assert_episodes(
        load_demonstrations({"q": equal[0].T[:2], "qd": equal[0].T[2], "t": np.arange(60)}), equal[:1]
    )


def test_wide_array_that_is_smooth_across_columns_needs_time_axis():
    scans = np.sin(np.arange(50)[:, None] + np.arange(200) / 100)
    with pytest.raises(ValueError, match="time_axis=-1"):
        load_demonstrations([scans])
    assert load_demonstrations([scans], time_axis=0).width == 200
    assert load_demonstrations([scans], time_axis=1).width == 50


def test_long_table_is_rejected(frame):
    with pytest.raises(ValueError, match="Pivot"):
        load_demonstrations(frame.melt())


def test_arbitrary_container_keys_are_unwrapped(pendulum, assert_episodes):
    records = [{"time": step / 20, "q": row} for episode in pendulum for step, row in enumerate(episode)]
    assert_episodes(load_demonstrations({"meta": {"robot": "arm"}, "frames": records}), pendulum)
    named = {name: {"obs": episode} for name, episode in zip("abc", pendulum, strict=True)}
    assert_episodes(load_demonstrations(named), pendulum)


def test_saved_keys_are_never_reclassified(tmp_path, pendulum):
    demos = Demonstrations(tuple(pendulum), keys=(("stamp", 1), ("image", 2)))
    demos.save(tmp_path / "a.demos")
    loaded = load_demonstrations(tmp_path / "a.demos")
    assert loaded.keys == demos.keys
    np.testing.assert_equal(loaded.episodes, demos.episodes)


@pytest.mark.parametrize("name", ["t", "sim_time"])
def test_rows_in_reverse_order_are_refused(frame, name):
    reversed_frame = frame.assign(**{name: 0.05 * frame.index})[::-1]
    for columns in (None, NAMES):
        with pytest.raises(ValueError, match="does not count upwards"):
            load_demonstrations(reversed_frame, columns=columns)
    assert load_demonstrations(reversed_frame, columns=[*NAMES, name]).width == 4


@pytest.mark.parametrize("name", ["T", "time_left", "remaining_time", "time_to_go", "header_pressure"])
def test_decreasing_coordinates_are_kept(frame, name):
    assert load_demonstrations(frame.assign(**{name: 9 - 0.05 * frame.index})).names == (*NAMES, name)


def test_camel_case_markers_and_bookkeeping_columns_are_not_coordinates(pendulum, assert_episodes):
    frames = [
        pd.DataFrame(episode, columns=NAMES).assign(
            EpisodeID=index, StepCount=np.arange(len(episode)) + 5, seed=42 + index, total_reward=-1.0
        )
        for index, episode in enumerate(pendulum)
    ]
    assert_episodes(load_demonstrations(pd.concat(frames, ignore_index=True)), pendulum)


@pytest.mark.parametrize(("template", "next_template"), [("q{}", "q{}_next"), ("obs{}", "nextObs{}")])
def test_successor_columns_give_the_final_observation(pendulum, assert_episodes, template, next_template):
    rows = pendulum[0]
    names = [pattern.format(index) for pattern in (template, next_template) for index in range(3)]
    assert_episodes(load_demonstrations(pd.DataFrame(np.c_[rows[:-1], rows[1:]], columns=names)), [rows])


def test_simulink_time_is_a_clock(pendulum, assert_episodes):
    source = {"tout": 0.05 * np.arange(len(pendulum[0])), "xout": pendulum[0]}
    assert_episodes(load_demonstrations(source), pendulum[:1])


@pytest.mark.parametrize("name", ["Ts", "Tout"])
def test_rising_temperatures_named_like_clocks_are_kept_beside_a_clock(frame, name):
    table = frame.assign(time=frame.index, **{name: 80 - 60 * np.exp(-frame.index / 20)})
    assert load_demonstrations(table).names == (*NAMES, name)
