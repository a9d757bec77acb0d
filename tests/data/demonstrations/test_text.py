import gzip

import numpy as np
import pandas as pd
import pytest

from sb3_mobile.data.demonstrations import load_demonstrations

CLEAN = "episode,x,v\n0,1.5,-2.25\n0,1.75,-2\n0,2,-1.5\n1,0.5,3.5\n1,0.75,3\n"
EPISODES = [[[1.5, -2.25], [1.75, -2], [2, -1.5]], [[0.5, 3.5], [0.75, 3]]]
SAME_CONTENT = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "space after comma": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"').replace(".", ",")[:-1],
    "capitals": CLEAN.upper(),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "blank rows": CLEAN.replace("-2\n", "-2\n\n  \n,,\n") + ",,\n\n",
    "title": "Cart runs, day 2\n\n" + CLEAN,
    "padded title": "Cart runs,,\nRate,50,\n,,\n" + CLEAN,
    "units row": CLEAN.replace("v\n", "v\n,m,m/s\n"),
    "numpy header": "# " + CLEAN.replace(",", " "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "file names": CLEAN.replace("\n", ",img_01.png\n").replace("v,img_01.png", "v,file"),
    "remarks": CLEAN.replace("\n", ",fine\n"),
}


@pytest.mark.parametrize("form", SAME_CONTENT)
def test_text_dialects_give_the_same_episodes(tmp_path, assert_episodes, form):
    (tmp_path / "a.csv").write_bytes(SAME_CONTENT[form].encode())
    assert_episodes(load_demonstrations(tmp_path / "a.csv"), EPISODES)
    assert_episodes(
        load_demonstrations(tmp_path / "a.csv", columns=["v", "x"]), select_expected_columns([1, 0])
    )


def select_expected_columns(order):
    return [np.array(episode)[:, order] for episode in EPISODES]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.5,", "about 2,"), "'x' has 'about 2' in data row 0"),
        (CLEAN.replace("1.75", "#DIV/0!"), "'x' has '#DIV/0!' in data row 1"),
        (CLEAN.replace("1.75", "inf"), "infinity in episode 0, row 1"),
        (CLEAN.replace("\n0,1.75", "\n,1.75").replace("\n0,2,", "\n,2,"), "episode column is empty in row 1"),
        (CLEAN.replace("-2\n", "-2,7\n"), "Expected 3 fields"),
        ("x,v\n1,5,2,5\n1,75,2,25\n", "names 2 columns.*rows have 4"),
        ('x,v\n"1,234",2\n"1,250",3\n', "decimals or thousands"),
        ("x;v\n1,5;2,5\n1.234;2,5\n1,5;2,5\n", "'1.234'"),
        ("trial,episode,x\n0,0,1.5\n0,0,2.5\n", "episode_column="),
        ("episode,x,v\n", "no rows"),
        (CLEAN.encode("utf-16").decode("latin1"), "UTF-8"),
    ],
)
def test_ambiguous_text_is_rejected_with_its_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_bytes(text.encode("latin1"))
    with pytest.raises(ValueError, match=message):
        load_demonstrations(tmp_path / "a.csv")


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("width", [2, 4])
def test_the_header_and_index_that_pandas_adds_are_not_data(
    tmp_path, cartpole, assert_episodes, index, width
):
    rows = cartpole[0][:20, :width]
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=index)
    assert_episodes(load_demonstrations(tmp_path / "a.csv"), [rows])


def test_compressed_text_without_a_header(tmp_path, assert_episodes):
    (tmp_path / "a.CSV.gz").write_bytes(gzip.compress(CLEAN.split("\n", 1)[1].encode()))
    assert_episodes(load_demonstrations(tmp_path / "a.CSV.gz", episode_column=0), EPISODES)


def test_column_indices_are_taken_only_where_they_have_one_meaning(assert_episodes):
    frame = pd.DataFrame(np.concatenate(EPISODES), columns=["x", "v"])
    frame.insert(0, "episode", [0, 0, 0, 1, 1])
    for columns in ([0, 1], [1, 2]):
        assert_episodes(load_demonstrations(frame, columns=columns), EPISODES)
    with pytest.raises(ValueError, match=r"could mean \['x'\].* or \['v'\]"):
        load_demonstrations(frame, columns=[1])


def test_frames_with_numbered_columns_arrays_in_cells_or_an_index(assert_episodes):
    rows, episode = np.concatenate(EPISODES), [0, 0, 0, 1, 1]
    numbered = pd.DataFrame({"obs_10": rows[:, 1], "obs_2": rows[:, 0], "seed": 3, "episode": episode})
    nested = pd.DataFrame({"observation": list(rows), "episode": episode})
    for frame in (numbered, nested, numbered.set_index("episode"), numbered.to_records(index=False)):
        assert_episodes(load_demonstrations(frame), EPISODES)
    assert_episodes(load_demonstrations(nested, columns=[1]), select_expected_columns([1]))


def test_frames_joined_by_concat_or_with_an_episode_in_each_cell(assert_episodes):
    assert_episodes(load_demonstrations(pd.concat(map(pd.DataFrame, EPISODES))), EPISODES)
    assert_episodes(load_demonstrations(pd.DataFrame({"obs": EPISODES})), EPISODES)


def test_tables_are_joined_by_their_column_names(tmp_path):
    (tmp_path / "1.csv").write_text("x,v,action.a,action.b\n1,10,5,6\n2,20,7,8\n")
    (tmp_path / "2.csv").write_text("action.b,V,action.a,X\n6,10,5,1\n8,20,7,2\n")
    demos = load_demonstrations(tmp_path, with_actions=True)
    assert [episode.tolist() for episode in demos] == [[[1, 10], [2, 20]]] * 2
    assert [actions.tolist() for actions in demos.actions] == [[[5, 6]]] * 2
    assert demos.names == demos[1:].names == demos.resample(1, rate=1).names == ("x", "v")


def test_frames_are_joined_by_name_with_their_next_observations():
    frame = pd.DataFrame({"obs.x": [1, 2], "obs.v": [10, 20], "next_obs.x": [2, 3], "next_obs.v": [20, 30]})
    swapped = frame[["obs.v", "obs.x", "next_obs.v", "next_obs.x"]]
    crossed = frame[["obs.x", "obs.v", "next_obs.v", "next_obs.x"]]
    demos = load_demonstrations([frame, swapped, crossed])
    assert [episode.tolist() for episode in demos] == [[[1, 10], [2, 20], [3, 30]]] * 3


def test_tables_with_partly_matching_names_are_rejected():
    rows = [[1, 10], [2, 20]]
    frames = [pd.DataFrame(rows, columns=names) for names in (["x", "v"], ["x", "speed"], ["speed", "x"])]
    assert len(load_demonstrations(frames[:2])) == 2
    with pytest.raises(ValueError, match=r"columns \['x', 'v'\] and another \['speed', 'x'\]"):
        load_demonstrations(frames)


@pytest.mark.parametrize(
    "notation",
    [
        "%Y-%m-%dT%H:%M:%S+01:00",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S",
        "%d %b %Y %H:%M:%S",
        "%H:%M:%S",
    ],
)
def test_dates_in_any_column_are_the_clock(tmp_path, assert_episodes, notation):
    dates = pd.Timestamp("2026-03-02 08:00") + pd.to_timedelta([0, 1, 2, 3600, 3601], "s")
    frame = pd.DataFrame(np.concatenate(EPISODES), columns=["x", "v"]).assign(Zeit=dates.strftime(notation))
    frame.to_csv(tmp_path / "a.csv", index=False)
    demos = load_demonstrations(tmp_path / "a.csv")
    assert_episodes(demos, EPISODES)
    assert demos.times[1].tolist() == [3600, 3601]


def test_dates_are_rejected_if_day_and_month_order_changes_the_episodes(tmp_path):
    (tmp_path / "a.csv").write_text("time,x\n01/02/2026 23:59:59,1.5\n02/02/2026 00:00:00,2.5\n")
    with pytest.raises(ValueError, match=r"'02/02/2026 00:00:00'.*day or the month first"):
        load_demonstrations(tmp_path / "a.csv")


def test_vectors_written_into_csv_cells(tmp_path, assert_episodes):
    rows = np.concatenate(EPISODES)
    for cells in (list(rows), rows.tolist()):
        pd.DataFrame({"episode": [0, 0, 0, 1, 1], "obs": cells}).to_csv(tmp_path / "a.csv", index=False)
        assert_episodes(load_demonstrations(tmp_path / "a.csv"), EPISODES)
