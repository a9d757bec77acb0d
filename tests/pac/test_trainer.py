import tracemalloc
import warnings
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from benchmarks.pac.lakes import B_WEIGHTS, TASKS, sample_weights_task
from sb3_mobile.pac import EnsemblePAC, PACPolicy, PACResult, TablePolicy, TabularEnv, exact_value
from tests.pac.helpers import BlackBoxEnv, assert_claim_holds, hide_real_env, scale_rewards


@pytest.fixture(scope="module")
def task():
    return TASKS["B"]()


@pytest.fixture(scope="module")
def result(task):
    return hide_real_env(task).make_trainer(seed=0).learn()


def test_defaults_reach_a_conditional_claim_in_few_episodes(task, result):
    assert_claim_holds(task, result)
    assert 200 <= result.n_episodes <= 300
    assert not result.certified
    assert result.evaluation_episode_count == 100
    assert result.certificate_episode_estimate > 10 * result.n_episodes
    assert ((result.weight_bounds[0] <= B_WEIGHTS) & (result.weight_bounds[1] >= B_WEIGHTS)).all()
    assert result.history[0].gap_bound > 5 * result.history[-1].gap_bound


def test_a_seed_repeats_a_run(task, result):
    again = task.make_trainer(seed=0).learn()
    assert again.history == result.history
    np.testing.assert_array_equal(again.policy.actions, result.policy.actions)


@pytest.mark.parametrize("seed", range(3))
def test_conditional_claims_hold_for_random_weights(seed):
    task = sample_weights_task(seed)
    assert_claim_holds(task, task.make_trainer(seed=seed, certificate="conditional").learn())


@pytest.mark.parametrize(
    ("name", "keywords"),
    [("soft", {"epsilon": 0.2}), ("theta", {}), ("A", {"method": "value"}), ("A", {"stop": "measured"})],
)
def test_each_mode_reaches_a_conditional_claim(name, keywords):
    task = TASKS[name]()
    result = task.make_trainer(seed=0, certificate="conditional", **keywords).learn()
    assert_claim_holds(task, result)
    assert result.tolerance == pytest.approx(keywords.get("epsilon", 0.1) + 20 * task.theta)


def test_gymnasiums_own_envs_need_no_settings():
    def make_lake(rate):
        return gym.make("FrozenLake-v1", success_rate=rate, max_episode_steps=15)

    result = EnsemblePAC([make_lake(0.5), make_lake(1.0)], make_lake(0.8), seed=0).learn()
    assert result.status == "conditional"
    np.testing.assert_allclose(result.weights[:, 0], [0.4, 0.6], atol=0.08)


def test_epsilon_is_in_the_units_of_the_return(task, result):
    simulators = [scale_rewards(simulator, 50) for simulator in task.simulators]
    large = replace(task, simulators=simulators, real_env=scale_rewards(task.real_env, 50))
    assert_claim_holds(large, large.make_trainer(epsilon=5, seed=0).learn(max_episodes=300))


def test_one_simulator_that_is_right_is_still_tested(task):
    alone = replace(task, simulators=[task.real_env], features=None)
    for method in ("likelihood", "value"):
        result = alone.make_trainer(seed=0, method=method).learn()
        assert_claim_holds(alone, result)
        assert result.n_episodes >= 100


@pytest.mark.parametrize("stop", ["model", "measured"])
def test_the_budget_is_hard_and_its_bound_holds(task, stop):
    hidden = hide_real_env(task)
    result = hidden.make_trainer(seed=0, stop=stop, max_cells=64).learn(max_episodes=30)
    assert (result.status, result.n_episodes, hidden.real_env.reset_count) == ("budget", 30, 30)
    assert task.compute_loss(result.policy) <= result.gap_bound < 1
    assert result.evaluation_episode_count == 30 // 4


def test_an_interrupted_run_returns_and_resumes(task):
    hidden = hide_real_env(task, fail_at=45)
    trainer = hidden.make_trainer(seed=0)
    stopped = trainer.learn()
    assert (stopped.status, stopped.n_episodes, len(trainer.episodes)) == ("interrupted", 45, 45)
    finished = trainer.learn()
    assert_claim_holds(task, finished)
    assert finished.n_episodes == hidden.real_env.reset_count


def test_a_callback_can_stop_the_run(task):
    result = task.make_trainer(seed=0).learn(callback=lambda partial_result: partial_result.n_episodes < 20)
    assert (result.status, result.n_episodes) == ("interrupted", 26)


def test_the_policy_works_with_sb3s_evaluation(task, result):
    env = Monitor(gym.wrappers.TimeLimit(task.real_env, task.horizon))
    env.reset(seed=0)
    mean, _ = evaluate_policy(result.policy, env, n_eval_episodes=400)
    assert mean == pytest.approx(exact_value(task.real_env, task.horizon, result.policy), abs=0.08)


def test_the_policy_tracks_the_step_index_of_each_env():
    policy = TablePolicy(np.array([[0, 1], [2, 3], [4, 5]]), np.array([True, False]))
    action, state = policy.predict(0, None)
    assert (action, policy.predict(1, state)[0], policy.predict(1, 2)[0]) == (0, 3, 5)
    _, state = policy.predict(np.array([0, 0]), 0)
    np.testing.assert_array_equal(policy.predict(np.array([1, 0]), state, np.array([False, True]))[0], [3, 0])
    with pytest.raises(ValueError, match="depends on the step"):
        policy.predict(1)
    with pytest.raises(ValueError, match="integers from 0 to 1"):
        policy.predict(-1, 0)


def test_missing_step_index_is_never_silent():
    policy = TablePolicy(np.array([[0, 1], [2, 1]]), np.array([True, True]))
    assert policy.predict(1)[0] == 1  # The same action at every step.
    assert policy.predict(0, episode_start=np.array(True))[0] == 0
    for keywords in ({}, {"state": None, "episode_start": np.array(False)}):
        with pytest.raises(ValueError, match="depends on the step"):
            policy.predict(0, **keywords)
    with pytest.warns(UserWarning, match="Assuming step 0"):
        policy.predict(0, None)
    with warnings.catch_warnings(action="error"):
        for _ in range(2):
            assert policy.predict(0, policy.predict(0, 0)[1])[0] == 2
            assert policy.predict(0, policy.predict(0, None)[1])[0] == 2


def test_exact_value_applies_a_time_limit_and_refuses_other_wrappers(task):
    env = task.real_env
    assert (
        exact_value(Monitor(gym.wrappers.TimeLimit(env, 8)), 20) == exact_value(env, 8) < exact_value(env, 20)
    )
    with pytest.raises(ValueError, match="wrapper TransformReward"):
        exact_value(gym.wrappers.TransformReward(env, lambda reward: 2 * reward), 20)


def test_memory_is_proportional_to_the_tables():
    simulators = [TabularEnv([[[(1, state, reward, False)]] for state in range(10_000)]) for reward in (0, 1)]
    tracemalloc.start()
    try:
        EnsemblePAC(simulators, simulators[0], 2, features=np.arange(10_000) % 1000)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10_000 * 1000  # Less than one byte for each (state, region).


def test_version_2_files_open_whole():
    fixtures = Path(__file__).parents[1] / "fixtures"
    result = PACResult.load(fixtures / "pac_result_v2.npz")
    assert (result.status, result.n_episodes, len(result.history)) == ("certified", 141, 11)
    assert (result.model_free_gap_bound, result.simulator_margins) == (np.inf, ())
    assert "a mixture of the simulators" in str(result)
    for policy in (result.policy, PACPolicy.load(fixtures / "pac_policy_v2.npz")):
        assert policy.compute_fingerprint() == "a65633125eef5858"


def test_results_and_policies_save_load_print_and_plot(result, tmp_path):
    result.save(tmp_path / "result")
    result.policy.save(tmp_path / "policy")
    loaded = PACResult.load(tmp_path / "result")
    assert (str(loaded), loaded.history) == (str(result), result.history)
    assert f"Conditional after {result.n_episodes} real episodes" in str(loaded)
    np.testing.assert_array_equal(PACPolicy.load(tmp_path / "policy").actions, result.policy.actions)
    with pytest.raises(ValueError, match="not a PAC policy"):
        PACPolicy.load(tmp_path / "result")
    bound_line = loaded.plot(tmp_path / "plot.png").axes[1].lines[0]
    assert bound_line.get_ydata()[-1] == result.gap_bound
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def replace_first_row(env, entries):
    return TabularEnv([[entries, *env.P[0][1:]], *env.P[1:]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda t: {"simulators": [replace_first_row(t.real_env, [(0.9, 0, 0, False)])]},
            r"P\[0\]\[0\].*sum to 0.9",
        ),
        (lambda t: {"simulators": [replace_first_row(t.real_env, [(1, 16, 0, False)])]}, "below 16"),
        (lambda t: {"simulators": [replace_first_row(t.real_env, [(1, 0)])]}, "must be a list of"),
        (lambda t: {"simulators": [t.real_env, TabularEnv(t.real_env.P, 1)]}, "different start"),
        (
            lambda t: {"simulators": [t.real_env, gym.make("FrozenLake8x8-v1")]},
            "Simulator 1 has the observation",
        ),
        (lambda t: {"simulators": []}, "non-empty list"),
        (lambda t: {"simulators": [t.real_env] * 10}, "the limit is 8"),
        (lambda t: {"simulators": [BlackBoxEnv(t.real_env)]}, "pass a planner"),
        (lambda t: {"real_env": gym.make("FrozenLake8x8-v1")}, "The real env has the observation space"),
        (lambda t: {"real_env": gym.make("FrozenLake-v1", max_episode_steps=5)}, "after 5 steps"),
        (lambda t: {"return_range": (0, 0.5)}, "from 0 to 1 in 20 steps"),
        (lambda t: {"return_range": (1, 0)}, "two finite numbers"),
        (lambda t: {"horizon": None}, "Pass horizon"),
        (lambda t: {"horizon": 2}, "too short"),
        (lambda t: {"horizon": 10**9}, "the limit is"),
        (lambda t: {"features": lambda s, a: [0.5, 0.6]}, "sums to 1"),
        (lambda t: {"features": lambda s, a: -1}, "features returned -1"),
        (lambda t: {"features": lambda s, a: 10**9}, "the limit is"),
        (lambda t: {"features": np.zeros(15, int)}, r"shape \(15,\)"),
        (lambda t: {"epsilon": 0}, "epsilon must be"),
        (lambda t: {"delta": float("nan")}, "delta must be"),
        (lambda t: {"theta": 0.05}, "would say nothing"),
        (lambda t: {"theta": 0.01, "method": "likelihood"}, "needs theta=0"),
        (lambda t: {"certificate": "yes"}, "certificate must be one of"),
        (lambda t: {"certificate": "full", "method": "paper"}, "own stopping rule"),
        (
            lambda t: {"simulators": [gym.wrappers.TransformReward(t.real_env, abs)]},
            "wrapper TransformReward",
        ),
        (lambda t: {"stop": "never"}, "stop must be one of"),
        (lambda t: {"target_return": 0.5}, "only with a planner"),
    ],
)
def test_bad_input_gets_a_clear_error(task, change, message):
    arguments = {"simulators": task.simulators, "real_env": task.real_env, "horizon": 20, **change(task)}
    with pytest.raises((ValueError, TypeError), match=message):
        EnsemblePAC(**arguments)
