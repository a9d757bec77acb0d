"""imitation's BC and GAIL, as methods for the runner."""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

from sb3_mobile.data.demonstrations import Demonstrations
from sb3_mobile.data.episodes import PolicyActionFunction
from sb3_mobile.extras import import_imitation
from sb3_mobile.nets.randomness import seed_global_generators
from sb3_mobile.planning.weight_transforms import copy_weights
from sb3_mobile.tools.comparison.scoring import TARGET_SCORE, LearningCurve
from sb3_mobile.tools.comparison.task import Task

ENV_COUNT, ROLLOUT_LENGTH = 8, 512
# GAIL is scored whenever its real steps have grown by this fraction.
SCORING_INTERVAL_FRACTION = 0.1
EVALUATION_INTERVAL_EPOCHS = 20


@dataclass(frozen=True)
class BC:
    """A policy on normalized features, fitted to the expert's own actions."""

    name: str = "BC"
    n_batches: int = 4000
    batch_size: int = 128
    hidden: tuple[int, ...] = (64, 64)
    selection_epoch_count: int | None = None
    """The paper's rule, in place of `n_batches`: the policy with the best true return in this many epochs."""

    def train(self, task: Task, seed: int, curve: LearningCurve) -> None:
        env = task.make_env()
        spaces = env.observation_space, env.action_space
        with _isolate_side_effects(seed) as logger:
            policy = ActorCriticPolicy(
                *spaces, lambda _: 1e-3, list(self.hidden), **_get_feature_normalization_kwargs()
            )
            steps = import_imitation("data.rollout").flatten_trajectories(
                _convert_to_trajectories(task.demos, env, True)
            )
            batches = _ShuffledBatches(steps.obs, steps.acts, min(self.batch_size, len(steps)))
            cloning = import_imitation("algorithms.bc").BC(
                observation_space=spaces[0],
                action_space=spaces[1],
                demonstrations=batches,
                rng=np.random.default_rng(seed),
                policy=policy,
                batch_size=batches.size,
                device="cpu",
                custom_logger=logger,
            )
            if self.selection_epoch_count is None:
                cloning.train(n_batches=self.n_batches, progress_bar=False)
            else:
                candidates = []
                for _ in range(self.selection_epoch_count // EVALUATION_INTERVAL_EPOCHS):
                    cloning.train(n_epochs=EVALUATION_INTERVAL_EPOCHS, progress_bar=False)
                    candidates.append(
                        (
                            curve.evaluator.compute_mean_return(PolicyActionFunction(policy), 10, 0),
                            copy_weights(policy),
                        )
                    )
                policy.load_state_dict(max(candidates, key=lambda each: each[0])[1])
        curve.add_point(policy, 0, at_budget=True)


@dataclass(frozen=True)
class _ShuffledBatches:
    """One epoch for each iteration. imitation's own loader gathers rows one by one, for half of BC's time."""

    observations: np.ndarray
    actions: np.ndarray
    size: int

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        order = np.random.permutation(len(self.actions))
        for rows in order[: len(order) // self.size * self.size].reshape(-1, self.size):
            yield {"obs": self.observations[rows], "acts": self.actions[rows]}


@dataclass(frozen=True)
class GAIL:
    """The defaults are the reference, which is fixed so that ratios to it stay comparable.

    It stops on reaching TARGET_SCORE, or after `seconds`.
    """

    name: str = "GAIL on states"
    uses_actions: bool = False
    seconds: float = 600
    demo_batch_size: int = 512
    ppo_kwargs: dict[str, Any] = field(default_factory=lambda: {"batch_size": 256})
    policy_kwargs: dict[str, Any] = field(default_factory=lambda: {"log_std_init": -0.5})

    def train(self, task: Task, seed: int, curve: LearningCurve) -> None:
        with _isolate_side_effects(seed) as logger:
            gail, steps, last_scored_step, score = self._build_trainer(task, seed, logger), 0, 0, -np.inf
            while curve.seconds < self.seconds and not score >= TARGET_SCORE:
                gail.train(ENV_COUNT * ROLLOUT_LENGTH)
                steps += ENV_COUNT * ROLLOUT_LENGTH
                if steps >= (1 + SCORING_INTERVAL_FRACTION) * last_scored_step:
                    score, last_scored_step = curve.add_point(gail.policy, steps), steps
        curve.add_point(gail.policy, steps, at_budget=True)

    def _build_trainer(self, task: Task, seed: int, logger: Any) -> Any:
        envs = DummyVecEnv([task.make_env] * ENV_COUNT)
        policy_kwargs = _get_feature_normalization_kwargs() | self.policy_kwargs
        settings: dict[str, Any] = {
            "n_steps": ROLLOUT_LENGTH,
            "policy_kwargs": policy_kwargs,
            "seed": seed,
            "device": "cpu",
        }
        return import_imitation("algorithms.adversarial.gail").GAIL(
            demonstrations=_convert_to_trajectories(task.demos, envs.envs[0], self.uses_actions),
            demo_batch_size=min(self.demo_batch_size, task.demos.n_transitions),
            venv=envs,
            gen_algo=PPO("MlpPolicy", envs, **settings | self.ppo_kwargs),
            reward_net=import_imitation("rewards.reward_nets").BasicRewardNet(
                envs.observation_space,
                envs.action_space,
                use_action=self.uses_actions,
                use_next_state=not self.uses_actions,
                normalize_input_layer=import_imitation("util.networks").RunningNorm,
            ),
            n_disc_updates_per_round=8,
            allow_variable_horizon=True,
            custom_logger=logger,
            log_dir=logger.dir,
        )


GAIL_WITH_ACTIONS = GAIL("GAIL with actions", uses_actions=True)
# The settings that imitation publishes for seals/Hopper, in gail_seals_hopper_best_hp_eval.json.
GAIL_TUNED_FOR_HOPPER = GAIL(
    "GAIL tuned",
    uses_actions=True,
    demo_batch_size=128,
    ppo_kwargs={
        "batch_size": 512,
        "clip_range": 0.1,
        "ent_coef": 1.2553e-3,
        "gae_lambda": 0.98,
        "gamma": 0.995,
        "learning_rate": 4.3985e-5,
        "max_grad_norm": 0.9,
        "n_epochs": 20,
        "vf_coef": 0.20316,
    },
    policy_kwargs={"activation_fn": nn.ReLU},
)


def _get_feature_normalization_kwargs() -> dict[str, Any]:
    return {"features_extractor_class": import_imitation("policies.base").NormalizeFeaturesExtractor}


@contextlib.contextmanager
def _isolate_side_effects(seed: int) -> Iterator[Any]:
    """Yields a logger. imitation's files, progress bars and use of the global generators are contained."""
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.redirect_stderr(io.StringIO()),
        seed_global_generators(np.random.default_rng(seed)),
    ):
        yield import_imitation("util.logger").configure(directory, [])


def _convert_to_trajectories(demos: Demonstrations, env: gym.Env, with_actions: bool) -> list[Any]:
    """imitation requires actions even where it ignores them, so then they are zeros."""
    observations, actions = env.observation_space, env.action_space
    assert observations.shape is not None and actions.shape is not None
    trajectories = []
    for index, episode in enumerate(demos):
        shape = (len(episode) - 1, *actions.shape)
        acts = demos.actions[index].reshape(shape) if with_actions and demos.actions else np.zeros(shape)
        obs = episode.reshape(-1, *observations.shape).astype(observations.dtype)
        trajectories.append(
            import_imitation("data.types").Trajectory(obs, acts.astype(actions.dtype), None, True)
        )
    return trajectories
