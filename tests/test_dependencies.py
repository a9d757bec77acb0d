"""The private parts of SB3 and sb3-contrib that the package calls or overrides."""

import inspect

import pytest
from sb3_contrib import TRPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, subproc_vec_env

REMEDY = "Adapt sb3_mobile to the new version, or lower the cap in pyproject.toml."


@pytest.mark.parametrize(
    ("owner", "method_name", "expected_parameters"),
    [
        (TRPO, "_compute_actor_grad", ["kl_div", "policy_objective"]),
        (TRPO, "hessian_vector_product", ["params", "grad_kl", "vector", "retain_graph"]),
        (BasePolicy, "_predict", ["observation", "deterministic"]),
        (ActorCriticPolicy, "_get_constructor_parameters", []),
        (VecEnv, "_get_indices", ["indices"]),
        (DummyVecEnv, "_save_obs", ["env_idx", "obs"]),
        (DummyVecEnv, "_obs_from_buf", []),
    ],
)
def test_private_method_keeps_its_signature(owner, method_name, expected_parameters):
    name = f"{owner.__name__}.{method_name}"
    assert hasattr(owner, method_name), f"{name} no longer exists. {REMEDY}"
    parameters = list(inspect.signature(getattr(owner, method_name)).parameters)[1:]
    assert parameters == expected_parameters, f"{name} now takes {parameters}. {REMEDY}"


@pytest.mark.parametrize(
    ("method", "expected_source"),
    [
        # The overrides pass their own value as grad_kl, so train() must only forward it.
        (
            TRPO.train,
            "actor_params, policy_objective_gradients, grad_kl, grad_shape = self._compute_actor_grad(",
        ),
        (TRPO.train, "partial(self.hessian_vector_product, actor_params, grad_kl)"),
        # Real steps are taken without the automatic reset.
        (subproc_vec_env._worker, 'cmd == "env_method"'),
        (subproc_vec_env._worker, "method(*data[1], **data[2])"),
        (subproc_vec_env.SubprocVecEnv.step_wait, "_stack_obs(obs, self.observation_space)"),
        # A saved model shows training under VecNormalize by this attribute.
        (BaseAlgorithm._setup_learn, "self._last_original_obs"),
        # The planner clears _last_obs to make learn() reset the model env.
        (BaseAlgorithm._setup_learn, "self._last_obs is None"),
        (OnPolicyAlgorithm.collect_rollouts, "self._last_obs"),
        (OffPolicyAlgorithm._sample_action, "self._last_obs"),
    ],
)
def test_private_member_is_still_used(method, expected_source):
    message = f"{method.__qualname__} no longer contains {expected_source!r}. {REMEDY}"
    assert expected_source in inspect.getsource(method), message
