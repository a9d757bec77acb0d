"""Gymnasium envs for the paper's experiments, and three plants. Importing this package registers them."""

import gymnasium as gym

# Name: (entry point in this package, horizon)
ENVS = {
    "BinnedReacher-v0": ("paper:make_binned_reacher", 50),
    "ShortHopper-v0": ("paper:make_hopper_with_mass_velocity", 400),
    "ShortSwimmer-v0": ("paper:make_swimmer", 400),
    "StochasticCartPole-v0": ("paper:make_stochastic_cartpole", 200),
    "Bandit-v0": ("small:Bandit", 1),
    "CombinationLock-v0": ("small:CombinationLock", 20),
    "LinearSystem-v0": ("small:LinearSystem", 30),
    "Tank-v0": ("plants:Tank", 200),
    "BallAndBeam-v0": ("plants:BallAndBeam", 200),
    "Car-v0": ("plants:Car", 100),
}

for _name, (_entry_point, _horizon) in ENVS.items():
    gym.register(f"sb3_mobile/{_name}", f"{__name__}.{_entry_point}", max_episode_steps=_horizon)
