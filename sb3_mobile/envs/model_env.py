"""The world model as a batched SB3 env."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_mobile.data.spaces import make_unbounded_box
from sb3_mobile.data.transitions import StatePairs
from sb3_mobile.dynamics import Dynamics, LearntTermination, Termination
from sb3_mobile.envs.adapters import DynamicsAdapter, TerminationAdapter
from sb3_mobile.envs.predictions import PredictedTransitions
from sb3_mobile.envs.world_model import WorldModel
from sb3_mobile.nets.layers import to_tensor


class ModelVecEnv(VecEnv):
    """Steps `n_envs` imagined episodes at once. Its reward is zero: wrappers add to it.

    Observations are flat states in the real env's units, and actions are the real env's.

    :param dynamics: a dynamics model, or a `WorldModel`, which brings its own `termination`
    :param starts: (n, width) states that episodes start from, or the steps that led to them
    :param horizon: steps after which an episode is truncated, if any
    """

    render_mode = None

    def __init__(
        self,
        dynamics: Dynamics | WorldModel,
        starts: np.ndarray | StatePairs,
        action_space: spaces.Space,
        termination: Termination | None = None,
        n_envs: int = 256,
        horizon: int | None = None,
    ) -> None:
        self.starts = (
            starts if isinstance(starts, StatePairs) else StatePairs(*[starts.astype(np.float32)] * 2)
        )
        width = self.starts.states.shape[1]
        super().__init__(n_envs, make_unbounded_box(width), action_space)
        if not isinstance(dynamics, WorldModel):
            # Before its first fit, LearntTermination finds no state terminal.
            adapter = TerminationAdapter(termination or LearntTermination(width))
            dynamics = WorldModel(DynamicsAdapter(dynamics, action_space), adapter, (), torch.device("cpu"))
        self.world_model, self.horizon = dynamics, horizon
        self.last_steps: PredictedTransitions
        self.on_step: Callable[[StatePairs], None] = lambda steps: None
        self._episode_step_indices = np.zeros(n_envs, int)

    def reset(self) -> np.ndarray:
        self._previous_states, self._states = self.world_model.sample_starts(self.starts, self.num_envs)
        self._episode_step_indices[:] = 0
        return self._states.numpy(force=True).copy()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    @torch.no_grad()
    def step_wait(self) -> VecEnvStepReturn:
        model = self.world_model
        features = to_tensor(model.dynamics.codec.encode_features(self._actions), model.device)
        self.last_steps = steps = model.predict_transitions(self._states, features, self._previous_states)
        pairs, terminated = steps.to_pairs(), steps.terminated.numpy(force=True)
        self.on_step(pairs)
        self._episode_step_indices += 1
        dones = terminated | (self._episode_step_indices == self.horizon)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for index in np.flatnonzero(dones):
            infos[index]["terminal_observation"] = pairs.next_states[index]
            infos[index]["TimeLimit.truncated"] = not terminated[index]
        self._previous_states, self._states = model.reset_states(steps, torch.from_numpy(dones), self.starts)
        self._episode_step_indices[dones] = 0
        return self._states.numpy(force=True).copy(), np.zeros(self.num_envs, np.float32), dones, infos

    def close(self) -> None:
        """There is nothing to release."""

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        raise NotImplementedError("A model env has no separate envs to call.")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
