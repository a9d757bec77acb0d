"""Checks of demonstrations before any real step is spent on them."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sb3_mobile.assessment.consistency import RESET_COUNT, find_reset_mismatch
from sb3_mobile.assessment.labels import label_columns
from sb3_mobile.data.demonstrations import Demonstrations
from sb3_mobile.data.files import PathLike
from sb3_mobile.data.outliers import compute_value_range, describe_outliers, find_outliers
from sb3_mobile.data.preparation import prepare_demonstrations
from sb3_mobile.data.spaces import check_spaces, flatten_observations
from sb3_mobile.tools import trajectories
from sb3_mobile.tools.text import escape_control_characters

SHORT_EPISODE_FRACTION, MAX_REPEATED_ROW_FRACTION = 0.25, 0.3
MAX_LISTED_INDICES = 8


def compute_column_ranges(demos: Demonstrations) -> pd.DataFrame:
    rows = np.concatenate(demos.episodes, dtype=np.float64)
    table = {
        "min": rows.min(axis=0),
        "mean": rows.mean(axis=0),
        "max": rows.max(axis=0),
        "std": rows.std(axis=0),
    }
    return _make_column_table(demos, table)


def compare_initial_states(demos: Demonstrations, reset: np.ndarray) -> pd.DataFrame:
    """The episodes' first rows beside the env's `reset`, which reveals columns in another order."""
    initial_states = np.array([episode[0] for episode in demos])
    table = {
        "min start": initial_states.min(axis=0),
        "max start": initial_states.max(axis=0),
        "env's reset": reset,
    }
    return _make_column_table(demos, table)


def _make_column_table(demos: Demonstrations, table: dict[str, np.ndarray]) -> pd.DataFrame:
    names = {"name": list(map(escape_control_characters, demos.names))} if demos.names else {}
    return pd.DataFrame(names | table).rename_axis("column")


def detect_anomalies(demos: Demonstrations) -> list[str]:
    """What may be wrong with the recordings. MobILE accepts all of it."""
    rows, lengths = np.concatenate(demos.episodes), np.array([len(episode) - 1 for episode in demos])
    is_copy = pd.Series([episode.tobytes() for episode in demos]).duplicated().to_numpy()
    flags = {
        "Columns {} never change.": np.ptp(rows, axis=0) == 0,
        "Episodes {} are far shorter than the rest. If they are failures, leave them out.": (
            lengths < SHORT_EPISODE_FRACTION * np.median(lengths)
        ),
        "Episodes {} are exact copies of earlier ones.": is_copy,
    }
    anomalies = [
        text.format(_format_indices(np.flatnonzero(flag))) for text, flag in flags.items() if flag.any()
    ]
    if outliers := find_outliers(demos.episodes):
        anomalies.append(describe_outliers(outliers, demos.names))
    repeated = sum((episode[1:] == episode[:-1]).all(axis=1).sum() for episode in demos) / lengths.sum()
    if repeated > MAX_REPEATED_ROW_FRACTION:
        anomalies.append(
            f"{repeated:.0%} of the rows repeat the row before. Were they logged faster than the env steps?"
        )
    return anomalies


def align_demonstrations(
    demos: Demonstrations, env: gym.Env, observed: Sequence[int] | None, check_units: bool
) -> tuple[Demonstrations, np.ndarray]:
    """`demos` in the env's order and those coordinates of one reset, or the error that MobILE would raise."""
    check_spaces(env.observation_space, env.action_space)
    start = flatten_observations(env.observation_space, env.reset(seed=0)[0]).ravel()
    demos = prepare_demonstrations(demos, env.observation_space, start, observed, check_units)
    return demos, start[slice(None) if observed is None else list(observed)]


def check_resets(
    demos: Demonstrations, env: gym.Env, reset: np.ndarray, observed: Sequence[int] | None
) -> None:
    """Raise ValueError if the env's resets show that columns are swapped, negated or in other units.

    The env is reset again only if `reset` is outside the demonstrations' range.
    """
    low, high = compute_value_range(demos.episodes)
    if ((reset >= 2 * low - high) & (reset <= 2 * high - low)).all():
        return
    others = [
        flatten_observations(env.observation_space, env.reset(seed=seed)[0]) for seed in range(1, RESET_COUNT)
    ]
    resets = np.vstack([reset, np.vstack(others)[:, slice(None) if observed is None else list(observed)]])
    if mismatch := find_reset_mismatch(demos.episodes, resets, label_columns(demos, observed)):
        raise ValueError(mismatch)


def plot_demonstrations(demos: Demonstrations, path: PathLike) -> None:
    figure = Figure(
        figsize=(trajectories.WIDTH_INCHES, trajectories.compute_height_inches(demos.width)),
        layout="constrained",
    )
    episodes = trajectories.select_first_trajectories(demos.episodes)
    groups = {f"the first {len(episodes)} of {len(demos)} episodes": episodes}
    titles = demos.names or [f"column {column}" for column in range(demos.width)]
    trajectories.draw_coordinates(figure, groups, dict(enumerate(titles)))
    figure.savefig(path, dpi=100)


def _format_indices(indices: np.ndarray) -> str:
    more = f" and {len(indices) - MAX_LISTED_INDICES} more" if len(indices) > MAX_LISTED_INDICES else ""
    return ", ".join(map(str, indices[:MAX_LISTED_INDICES])) + more
