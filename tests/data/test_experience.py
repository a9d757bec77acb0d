import numpy as np
import pytest
from gymnasium import spaces

from sb3_mobile import MobILE
from sb3_mobile.data.experience import load_experience, parse_experience
from sb3_mobile.data.replay_buffer import ReplayBuffer
from sb3_mobile.data.transitions import UNKNOWN_AGE
from tests.toys import INSTANT, Point, collect_random_transitions, record_point_demos

LINE, CHOICE = spaces.Box(-9, 9, (1,)), spaces.Discrete(2)


def test_episodes_are_inferred_from_consecutive_rows():
    steps = parse_experience(LINE, CHOICE, [0, 1, 2, 7, 8], [1] * 5, [1, 2, 3, 8, 9], None)
    assert steps.ages.tolist() == [0, 1, 2, 0, 1]
    assert steps.previous_states.ravel().tolist() == [0, 0, 1, 7, 7]


def test_shuffled_rows_have_unknown_step_indices():
    steps = parse_experience(LINE, CHOICE, [2, 0, 7], [1] * 3, [3, 1, 8], None)
    assert (steps.ages == UNKNOWN_AGE).all()


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (([0, 1], [1], [1, 2]), "one row of each"),
        (([], [], []), "empty"),
        (([[0, 0]], [1], [1]), r"observations have shape \(1, 2\)"),
        (([0, 1], [1, 1], [1, np.nan]), "next_observations hold NaN.* in row 1"),
        (([0, 1], [1, 2], [1, 2]), "row 1 is not in Discrete"),
    ],
)
def test_invalid_logs_are_rejected(log, message):
    with pytest.raises(ValueError, match=message):
        parse_experience(LINE, CHOICE, *log, None)


def test_replay_keeps_the_latest_steps():
    steps, replay = collect_random_transitions(Point(), 30), ReplayBuffer(capacity=12)
    for first in range(0, 30, 5):
        replay.append_steps(steps[first : first + 5])
    assert np.array_equal(replay.get_latest_steps(7).states, steps.states[-7:])
    assert np.array_equal(replay.get_latest_steps(99).states, steps.states[-12:])
    assert len(replay) == 12
    assert np.array_equal(replay.transitions.states, steps.states[-12:])


def test_logs_in_other_units_are_rejected():
    torque, rng = spaces.Box(-2, 2, (1,)), np.random.default_rng(0)
    states, percentages = rng.uniform(-9, 9, 500), rng.uniform(0, 100, 500)
    with pytest.raises(ValueError, match=r"Column 0 of the actions.* 9\d% of its rows are outside"):
        parse_experience(LINE, torque, states, percentages, states, None)
    with pytest.raises(ValueError, match="Column 0 of the observations"):
        parse_experience(LINE, torque, 57.3 * states, np.zeros(500), states, None)
    steps = parse_experience(LINE, torque, 57.3 * states, np.zeros(500), states, None, check_units=False)
    assert len(steps) == 500


def test_unclipped_gaussian_actions_are_clipped():
    actions, states = np.random.default_rng(0).normal(size=500), np.zeros(500)
    steps = parse_experience(LINE, spaces.Box(-1, 1, (1,)), states, actions, states, None)
    assert steps.actions.ravel() == pytest.approx(actions.clip(-1, 1))


def test_source_gives_the_same_experience_as_arrays(tmp_path):
    rows, actions = np.float32([[0, 0], [0.1, 0], [0.2, 0], [0.5, 0.5], [0.5, 0.6]]), np.eye(5, 2)
    np.savez(tmp_path / "log.npz", obs=rows, acts=actions[:3], lengths=[2, 1], dones=[0, 1, 1])
    from_source, from_arrays = (MobILE(Point(), record_point_demos(), config=INSTANT) for _ in range(2))
    from_source.add_experience(tmp_path / "log.npz")
    from_arrays.add_experience(rows[[0, 1, 3]], actions[:3], rows[[1, 2, 4]], [False, False, True])
    np.testing.assert_equal(vars(from_source.experience), vars(from_arrays.experience))
    with pytest.raises(ValueError, match=r"no actions.*action_columns="):
        from_source.add_experience([rows])
    with pytest.raises(ValueError, match="both actions and next_observations"):
        from_source.add_experience(rows, actions)


def test_source_with_dict_and_discrete_observations_is_flattened_in_env_order():
    space = spaces.Dict([("z", LINE), ("a", CHOICE)])
    episode = {"obs": {"a": [0, 1, 1], "z": [2.0, 3.0, 4.0]}, "actions": [1, 0]}
    observations, actions, next_observations, _ = load_experience([episode], space)
    assert observations.tolist() == [[2, 1, 0], [3, 0, 1]]
    assert (actions.tolist(), next_observations[-1].tolist()) == ([1, 0], [4, 0, 1])
