"""Learn a policy for a lake whose top half is firm and whose bottom half is slippery."""

import gymnasium as gym

from sb3_mobile.pac import EnsemblePAC, exact_value, mix_tabular

simulators = [gym.make("FrozenLake-v1", is_slippery=slippery) for slippery in (False, True)]


def get_half(state, action):
    return state // 8


# A stand-in for the real system. The trainer only resets and steps it.
real_env = mix_tabular(simulators, weights=[[0.8, 0.3], [0.2, 0.7]], features=get_half)

result = EnsemblePAC(simulators, real_env, horizon=20, features=get_half, seed=0).learn()
print(result)
result.plot("frozen_lake.png")

loss = exact_value(real_env, 20) - exact_value(real_env, 20, result.policy)
print(f"True loss: {loss:.4f}")

# Without the halves no mixture fits. The trainer reports the misfit, and refines the model itself.
print(EnsemblePAC(simulators, real_env, horizon=20, certificate="conditional", seed=0).learn())
