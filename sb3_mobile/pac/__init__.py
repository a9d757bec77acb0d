"""A certified policy from imperfect simulators and few real episodes (Modi et al., 2020)."""

from sb3_mobile.dynamics.simulators.mixture import SimulatorMixture
from sb3_mobile.dynamics.simulators.states import set_classic_control_state, set_mujoco_state
from sb3_mobile.envs.mixture import MixtureEnv
from sb3_mobile.pac.hardness import bandit_tree, needle_tree
from sb3_mobile.pac.network_policy import NetworkPolicy
from sb3_mobile.pac.policy import PACPolicy, TablePolicy
from sb3_mobile.pac.result import PACResult
from sb3_mobile.pac.sampled import SB3Planner
from sb3_mobile.pac.tabular.counting import CountedEnv
from sb3_mobile.pac.tabular.env import TabularEnv, exact_value, mix_tabular
from sb3_mobile.pac.tabular.paper import paper_budget
from sb3_mobile.pac.trainer import EnsemblePAC, select_partition

__all__ = [
    "CountedEnv",
    "EnsemblePAC",
    "MixtureEnv",
    "NetworkPolicy",
    "PACPolicy",
    "PACResult",
    "SB3Planner",
    "SimulatorMixture",
    "TablePolicy",
    "TabularEnv",
    "bandit_tree",
    "exact_value",
    "mix_tabular",
    "needle_tree",
    "paper_budget",
    "select_partition",
    "set_classic_control_state",
    "set_mujoco_state",
]
