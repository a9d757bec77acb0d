"""`assess_policy`: the acceptance test for any policy or controller."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim

from sb3_mobile.assessment.assessor import Assessor, check_episode_count
from sb3_mobile.assessment.criteria import ScoringConfig
from sb3_mobile.assessment.episodes import BASELINE_STEP_COUNT, generate_episodes
from sb3_mobile.assessment.measurement import RANDOM
from sb3_mobile.assessment.result import AssessmentResult
from sb3_mobile.data.collector import Collector
from sb3_mobile.data.demonstrations import load_demonstrations
from sb3_mobile.data.encoding import fit_state_encoder
from sb3_mobile.data.preparation import prepare_demonstrations
from sb3_mobile.data.replay_buffer import ReplayBuffer
from sb3_mobile.data.spaces import check_spaces, create_action_codec
from sb3_mobile.mobile.controllers import create_controller
from sb3_mobile.mobile.real_env import EnvSource, RealEnv


def assess_policy(
    policy: Any,
    env: EnvSource,
    demos: Any,
    n_eval_episodes: int | None = None,
    *,
    observed: Sequence[int] | None = None,
    check_units: bool = True,
    run_baselines: bool = True,
    seed: int | None = 0,
    scoring_config: ScoringConfig | None = None,
) -> AssessmentResult:
    """Run `policy` deterministically, and test with no reward whether it is as good as the demonstrations.

    :param policy: anything with SB3's `predict`, or a function from one observation to an action
    :param n_eval_episodes: None takes only as many episodes as the decision needs, from 2 to 12
    :param observed: the flat observation indices that the demonstrations hold, if not all
    :param run_baselines: whether to take about 500 steps of random actions and up to 500 of the zero action
        first. Without them, the score's 0 is staying at the start.
    :param scoring_config: other scoring constants than the defaults, for which the error rates are stated
    """
    check_episode_count(n_eval_episodes)
    demos, real_env = load_demonstrations(demos), RealEnv(env)
    space, rng = real_env.observation_space, np.random.default_rng(seed)
    with ExitStack() as stack:
        if isinstance(env, str):
            stack.callback(real_env.venv.close)
        check_spaces(space, real_env.action_space)
        collector = Collector(real_env.raw, space, ReplayBuffer(1), int(rng.integers(2**31)))
        controller = create_controller(policy, real_env, collector, "policy", real_env.normalizer)
        start = collector.reset_envs()[0]
        demos = prepare_demonstrations(demos, space, start, observed, check_units)
        indices = list(range(flatdim(space)) if observed is None else observed)
        collector.encoder = fit_state_encoder(space, np.concatenate(demos.episodes), indices, start)
        assessor = Assessor(demos, observed, real_env.time_limit, scoring_config)
        if run_baselines:
            _run_baselines(assessor, collector, np.array(indices), rng)
        episodes = generate_episodes(collector, lambda _: controller(), np.array(indices), assessor.horizon)
        return assessor.assess_episodes(episodes, n_eval_episodes)


def _run_baselines(
    assessor: Assessor, collector: Collector, indices: np.ndarray, rng: np.random.Generator
) -> None:
    action_space, horizon = collector.env.action_space, min(assessor.horizon, BASELINE_STEP_COUNT)
    codec, step_count = create_action_codec(action_space), 0
    episodes = generate_episodes(
        collector, lambda states: codec.sample_actions(len(states), 1, rng), indices, horizon
    )
    while step_count < BASELINE_STEP_COUNT:
        assessor.add_baseline(RANDOM, episode := next(episodes))
        step_count += len(episode.states) - 1
    assessor.run_zero_baseline(collector, indices)
