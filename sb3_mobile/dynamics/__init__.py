"""Models of the env: where an action leads, which action was taken, and where episodes end."""

from sb3_mobile.dynamics.ensemble import EnsembleConfig, GaussianEnsemble
from sb3_mobile.dynamics.inverse import InverseConfig, InverseModel
from sb3_mobile.dynamics.pair import PairConfig, ReluPair
from sb3_mobile.dynamics.protocols import Dynamics, Termination
from sb3_mobile.dynamics.regulator import GaussianProcess, KernelizedRegulator, gaussian_kernel
from sb3_mobile.dynamics.termination import LearntTermination

__all__ = [
    "Dynamics",
    "EnsembleConfig",
    "GaussianEnsemble",
    "GaussianProcess",
    "InverseConfig",
    "InverseModel",
    "KernelizedRegulator",
    "LearntTermination",
    "PairConfig",
    "ReluPair",
    "Termination",
    "gaussian_kernel",
]
