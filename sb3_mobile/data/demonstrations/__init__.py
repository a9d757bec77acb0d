"""An expert's recordings: reading them from any source and checking them against an env."""

from sb3_mobile.data.demonstrations.checks import check_demonstrations
from sb3_mobile.data.demonstrations.episodes import Demonstrations
from sb3_mobile.data.demonstrations.loading import example_demonstrations, load_demonstrations

__all__ = ["Demonstrations", "check_demonstrations", "example_demonstrations", "load_demonstrations"]
