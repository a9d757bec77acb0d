import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_mobile.data.demonstrations import check_demonstrations, example_demonstrations, load_demonstrations

ENV_IDS = ["CartPole-v1", "Pendulum-v1", "Hopper-v5"]


def check_example(env_id, change=lambda episode, rows: episode, **keywords):
    demos = example_demonstrations(env_id)
    rows = np.concatenate(demos.episodes)
    if env_id == "Hopper-v5":  # written out, so that no MuJoCo is needed
        space, start = spaces.Box(-np.inf, np.inf, (11,)), np.r_[1.25, np.full(10, 0.003)]
    else:
        env = gym.make(env_id)
        space, start = env.observation_space, env.reset(seed=0)[0]
    return check_demonstrations(
        load_demonstrations([change(e, rows) for e in demos]), space, start, **keywords
    )


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_noisy_late_and_partial_recordings_pass(env_id):
    rng = np.random.default_rng(0)

    def add_noise_and_skip_start(episode, rows):
        return (episode + 0.05 * rows.std(0) * rng.normal(size=episode.shape))[100:]

    assert check_example(env_id).n_transitions - check_example(
        env_id, add_noise_and_skip_start
    ).n_transitions == 100 * len(check_example(env_id))
    assert check_example(env_id, lambda episode, _: episode[:, [2, 0]], observed=[2, 0]).width == 2


def test_constant_column_is_accepted():
    assert not check_example("Pendulum-v1", lambda episode, _: episode * [1, 1, 0])[0][:, 2].any()


@pytest.mark.parametrize("env_id", ENV_IDS)
@pytest.mark.parametrize(
    "normalise",
    [
        lambda episode, rows: (episode - rows.mean(0)) / rows.std(0),
        lambda episode, rows: (episode - 0.9 * rows.mean(0)) / (0.9 * rows.std(0)),
        lambda episode, rows: (episode - rows.min(0)) / np.ptp(rows, axis=0),
    ],
    ids=["exactly", "roughly", "to a range"],
)
def test_normalised_data_is_refused_unless_overridden(env_id, normalise):
    with pytest.raises(ValueError, match=r"normalised.*check_units=False"):
        check_example(env_id, normalise)
    assert len(check_example(env_id, normalise, check_units=False)) > 0


@pytest.mark.parametrize(
    ("env_id", "columns", "factor", "cause"),
    [
        ("CartPole-v1", [2, 3], 57.3, "degrees"),
        ("Pendulum-v1", [2], 57.3, "degrees"),
        ("Hopper-v5", [1, 2, 3, 4], 57.3, "degrees"),
        ("Hopper-v5", [1, 2, 3, 4, 7, 8, 9, 10], 57.3, "degrees"),
        ("Hopper-v5", [0], 1000, "millimetres"),
    ],
)
def test_other_units_are_named(env_id, columns, factor, cause):
    with pytest.raises(ValueError, match=cause):
        check_example(env_id, lambda e, _: e * np.where(np.isin(range(e.shape[1]), columns), factor, 1))


def test_width_mismatch_reports_both_widths():
    with pytest.raises(ValueError, match=r"width 2.*width 3.*columns=.*observed="):
        check_example("Pendulum-v1", lambda episode, _: episode[:, :2])
    with pytest.raises(ValueError, match=r"width 3.*lists 2"):
        check_example("Pendulum-v1", observed=[0, 1])


@pytest.mark.parametrize("observed", [[], [0, 0, 1], [0, 1, 3], [-1, 0, 1], [0.0, 1.0, 2.0], [True] * 3])
def test_observed_is_validated(observed):
    with pytest.raises(ValueError, match="different indices from 0 to 2"):
        check_example("Pendulum-v1", observed=observed)


def test_dict_observations_are_put_in_the_envs_order():
    box = spaces.Box(-1, 1, (2,))
    space = spaces.Dict(
        [("z", box), ("a", spaces.Dict([("y", box), ("b", spaces.Box(-1, 1, (1,)))]))], seed=0
    )
    steps = [space.sample() for _ in range(5)]
    flat = np.array([spaces.flatten(space, step) for step in steps])
    demos, part = load_demonstrations([steps]), load_demonstrations([[{"z": step["z"]} for step in steps]])
    checked = check_demonstrations(demos, space, flat[0])
    np.testing.assert_array_equal(checked[0], flat)
    np.testing.assert_array_equal(check_demonstrations(checked, space, flat[0])[0], flat)
    np.testing.assert_array_equal(
        check_demonstrations(part, space, flat[0], observed=[1, 0])[0], flat[:, [1, 0]]
    )
    with pytest.raises(ValueError, match="keys and widths"):
        check_demonstrations(part, space, flat[0])
    with pytest.raises(ValueError, match="order of the keys"):
        check_demonstrations(demos, spaces.flatten_space(space), flat[0])
