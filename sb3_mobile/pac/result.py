"""What a run found, and exactly what it claims."""

import textwrap
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_mobile.data.files import PathLike, read_archive, write_archive
from sb3_mobile.pac.policy import PACPolicy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KIND, VERSION = "PAC result", 3
MAX_PRINTED_REGIONS = 8


@dataclass(frozen=True)
class Round:
    n_episodes: int
    gap_bound: float
    value_bounds: tuple[float, float]


@dataclass(frozen=True, repr=False, eq=False)
class PACResult:
    policy: PACPolicy
    status: str
    """certified, conditional, budget, misfit, uncertified or interrupted; a callback also sees running."""
    reason: str
    n_episodes: int
    gap_bound: float
    """Under `assumptions`, a bound on the optimal (or target) value minus the policy's, or infinity."""
    tolerance: float
    """The gap that a certificate allows: epsilon, plus the allowance for theta."""
    delta: float
    assumptions: tuple[str, ...]
    value_bounds: tuple[float, float]
    """The policy's real value lies between these."""
    weights: np.ndarray
    """(K, d): the estimated weight of each simulator in each region."""
    weight_bounds: np.ndarray | None = None
    """(2, K, d): the least and greatest value of each weight in the confidence set, if there is one."""
    predicted_return: float | None = None
    measured_return: float | None = None
    """The mean of the real episodes that were run with this policy frozen."""
    partition: int | None = None
    """The index of the partition, in a result of `select_partition`."""
    history: tuple[Round, ...] = ()
    # Version 3 added the fields below. Older files load with these defaults.
    evaluation_episode_count: int | None = None
    """The number of episodes behind `measured_return`."""
    model_free_gap_bound: float = np.inf
    """As `gap_bound`, but without the assumption that the real system is a mixture."""
    certificate_episode_estimate: float | None = None
    """A forecast of the further episodes that would bring `model_free_gap_bound` to epsilon."""
    theta_estimate: float | None = None
    """After a misfit: the estimated L1 distance to the most likely mixture, at the worst visited pair."""
    simulator_margins: tuple[float, ...] = ()
    """For each simulator, the policy's estimated real value minus that of the simulator's optimal policy."""

    @property
    def certified(self) -> bool:
        return self.status == "certified"

    def __repr__(self) -> str:
        facts = self._format_facts()
        lines = textwrap.wrap(
            f"{self.status.capitalize()} after {self.n_episodes:,} real episodes: {self.reason}.", 100
        )
        lines += [f"  {name:<16} {text}" for name, text in facts.items()]
        lines += ["Weights, one column for each simulator:", *self._format_weight_lines()]
        if self.assumptions:
            lines.append("The bounds assume that:")
        for assumption in self.assumptions:
            lines += textwrap.wrap(assumption, 100, initial_indent="  - ", subsequent_indent="    ")
        return "\n".join(lines)

    def _format_facts(self) -> dict[str, str]:
        low, high = self.value_bounds
        facts = {"real value": f"{low:.4g} to {high:.4g}, with probability {1 - self.delta:g}"}
        if self.measured_return is not None:
            sample_size = (
                f", over {self.evaluation_episode_count:,} episodes" if self.evaluation_episode_count else ""
            )
            facts["measured"] = f"{self.measured_return:.4g}{sample_size}"
        if self.predicted_return is not None:
            facts["predicted"] = f"{self.predicted_return:.4g}"
        if np.isfinite(self.gap_bound) and self.gap_bound != self.model_free_gap_bound:
            facts["gap bound"] = f"{self.gap_bound:.4g} (the tolerance is {self.tolerance:.4g})"
        if np.isfinite(self.model_free_gap_bound):
            facts["model-free gap"] = f"at most {self.model_free_gap_bound:.4g}"
        if (count := self.certificate_episode_estimate) and np.isfinite(count):
            facts["full certificate"] = f"about {float(f'{count:.2g}'):,.0f} more episodes"
        if self.theta_estimate is not None:
            facts["theta"] = f"about {self.theta_estimate:.2g}"
        if self.simulator_margins:
            margins = ", ".join(f"{margin:.3g}" for margin in self.simulator_margins)
            facts["margins"] = f"about {margins} over each simulator's own policy"
        if self.partition is not None:
            facts["partition"] = str(self.partition)
        return facts

    def _format_weight_lines(self) -> list[str]:
        n_simulators, n_regions = self.weights.shape
        lines = []
        for j in range(min(n_regions, MAX_PRINTED_REGIONS)):
            entries = [f"{weight:.2f}" for weight in self.weights[:, j]]
            if self.weight_bounds is not None:
                low, high = self.weight_bounds[:, :, j]
                entries = [f"{entries[k]} ({low[k]:.2f}-{high[k]:.2f})" for k in range(n_simulators)]
            lines.append(f"  region {j}    " + "   ".join(entries))
        if n_regions > MAX_PRINTED_REGIONS:
            lines.append(f"  and {n_regions - MAX_PRINTED_REGIONS} more regions, in `weights`")
        return lines

    def plot(self, path: PathLike | None = None) -> Figure:
        """Draw the weights and the shrinking bound. Saves to `path` if given; else call `pyplot.show()`."""
        from sb3_mobile.pac import plots  # Deferred, since matplotlib is slow to import.

        figure, weight_axes, bound_axes = plots.create_figure(
            f"{self.status.capitalize()} after {self.n_episodes:,} real episodes", use_pyplot=path is None
        )
        plots.draw_weights(weight_axes, self.weights, self.weight_bounds)
        episode_counts = np.array([entry.n_episodes for entry in self.history])
        gap_bounds = np.array([entry.gap_bound for entry in self.history])
        if np.isfinite(gap_bounds).any():
            plots.draw_gap_bounds(bound_axes, episode_counts, gap_bounds, self.tolerance)
        else:
            value_bounds = np.reshape([entry.value_bounds for entry in self.history], (-1, 2))
            plots.draw_value_bounds(bound_axes, episode_counts, value_bounds, self.measured_return)
        if path is not None:
            figure.savefig(path, dpi=110)
        return figure

    def save(self, path: PathLike) -> None:
        header: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        header["policy"], arrays = self.policy.to_parts()
        header["history"] = [vars(entry) for entry in self.history]
        for name in ("weights", "weight_bounds"):
            if (array := header.pop(name)) is not None:
                arrays[name] = array
        write_archive(path, KIND, VERSION, header, arrays)

    @staticmethod
    def load(path: PathLike, classes: Sequence[type] = ()) -> PACResult:
        """`classes` is as for `PACPolicy.load`."""
        header, arrays, version = read_archive(path, KIND, VERSION)
        header["policy"] = PACPolicy.from_parts(header["policy"], arrays, version, classes)
        header["history"] = [Round(**_convert_lists_to_tuples(entry)) for entry in header["history"]]
        weights, weight_bounds = arrays["weights"], arrays.get("weight_bounds")
        return PACResult(weights=weights, weight_bounds=weight_bounds, **_convert_lists_to_tuples(header))


Rounds = Generator[PACResult, None, PACResult]
"""Yields the state of a run after each round, and returns its result."""


def map_rounds(rounds: Rounds, transform: Callable[[PACResult], PACResult]) -> Rounds:
    """Apply `transform` to the yielded results and to the returned one."""
    try:
        while True:
            yield transform(next(rounds))
    except StopIteration as stop:
        return transform(stop.value)


def _convert_lists_to_tuples(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in entries.items()}
