"""What the planner is paid for: looking like the expert, reaching its goals, and exploring."""

from sb3_mobile.rewards.bonus import DisagreementBonus, TheoryBonus
from sb3_mobile.rewards.goals import GoalStateClassifier
from sb3_mobile.rewards.mmd import MMDConfig, MMDDiscriminator
from sb3_mobile.rewards.neural import NeuralConfig, NeuralDiscriminator
from sb3_mobile.rewards.protocols import Bonus, Discriminator

__all__ = [
    "Bonus",
    "DisagreementBonus",
    "Discriminator",
    "GoalStateClassifier",
    "MMDConfig",
    "MMDDiscriminator",
    "NeuralConfig",
    "NeuralDiscriminator",
    "TheoryBonus",
]
