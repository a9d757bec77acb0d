"""Each command's arguments. Nothing slow is imported here, so that `--help` is fast."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import tyro
from tyro.conf import Positional, UseAppendAction, arg

from sb3_mobile.cli.argument_types import (
    Column,
    Columns,
    Constraint,
    Count,
    Directory,
    EpisodeLength,
    File,
    FileOrFlag,
    Integers,
    Keyword,
    Names,
    Seed,
    Seeds,
    Simulator,
)

ENV_HELP = "A gymnasium id, or module:Id to import the module that registers it."
Env = Annotated[str, arg(metavar="ENV", help=ENV_HELP)]
Demos = Annotated[str, arg(metavar="DEMOS", help="A file or directory, or example:ID for the package's own.")]
SEED_GROUP = tyro.conf.create_mutex_group(required=False, title="seeds")


@dataclass(frozen=True, kw_only=True)
class DemonstrationOptions:
    """How to read the demonstrations."""

    columns: Columns | None = None
    """The observation's names or indices."""
    episode_length: EpisodeLength | None = None
    """The rows in every episode."""
    episode_starts: Integers | None = None
    """The rows that begin an episode."""
    episode_column: Column | None = None
    """The column that identifies episodes."""
    time_column: Column | None = None
    """The column of time stamps."""
    time_axis: int | None = None
    """The array axis that is time."""
    action_columns: Columns | None = None
    """The action's names or indices."""
    resample: Annotated[float | None, arg(metavar="DT")] = None
    """Interpolate to the env's time step, by the time column."""
    rate: Annotated[float | None, arg(metavar="HZ")] = None
    """For --resample: rows a second, if there are no time stamps."""
    max_bytes: Count | None = None
    """Raise the limit on the source's size."""
    observed: Integers | None = None
    """The env's coordinates that were recorded."""
    no_unit_check: bool = False
    """Accept data that appears to be in other units."""


@dataclass(frozen=True, kw_only=True)
class CommonArguments:
    env_arg: UseAppendAction[tuple[Keyword, ...]] = ()
    """A keyword argument for the env."""
    traceback: bool = False
    """Show an error's traceback."""


@dataclass(frozen=True, kw_only=True)
class RunArguments(CommonArguments):
    env: Positional[Env]
    out: Directory
    """A new or empty output directory."""
    resume: bool = False
    """Continue the run in that directory."""


@dataclass(frozen=True, kw_only=True)
class TrainArguments(RunArguments):
    """Learn a policy from demonstrations."""

    demos: Positional[Demos]
    steps: Count | None = None
    """The total of real steps. By default, training stops by itself."""
    experience: File | None = None
    """A log of earlier steps of any quality, with their actions."""
    policy: File | None = None
    """Start from this policy: an output directory, a MobILE checkpoint or an SB3 model."""
    controller: Annotated[str | None, arg(metavar="MODULE:NAME")] = None
    """A function of an observation that acts in place of the first random actions."""
    constraint: UseAppendAction[tuple[Constraint, ...]] = ()
    """Bounds on a coordinate, by index or column name. Either may be none."""
    constraint_function: Annotated[str | None, arg(metavar="MODULE:NAME")] = None
    """In place of bounds: a function from a batch of states to whether each is allowed."""
    fallback_policy: Annotated[str | None, arg(metavar="MODULE:NAME")] = None
    """A trusted function of an observation, or policy, that acts before a constraint is violated."""
    vec_normalize: Annotated[str | None, arg(metavar="FILE")] = None
    """An SB3 model's VecNormalize statistics, or none."""
    trust: bool = False
    """Load an SB3 model's pickles, which can run any code."""
    planner: Literal["TRPO", "PPO", "A2C", "SAC", "TD3", "DDPG", "trpo", "sac_svg"] | None = None
    """The algorithm that runs inside the model. By default, TRPO and then, if it plateaus, sac_svg."""
    max_noise: Annotated[float | None, arg(metavar="X")] = None
    """The most that exploration moves an action, in half action ranges."""
    max_action_change: Annotated[float | None, arg(metavar="X")] = None
    """The most that an action changes in one step, in half action ranges."""
    whole_episodes: bool = False
    """Train only between episodes."""
    config: File | None = None
    """A TOML file of MobILEConfig fields. The three options above override it."""
    seed: Seed = 0
    """The run's seed."""
    device: str = "auto"
    """auto, cpu or cuda."""
    loading: DemonstrationOptions


@dataclass(frozen=True, kw_only=True)
class EvaluateArguments(CommonArguments):
    """Run a trained policy: returns, distance to the demonstrations, video."""

    directory: Positional[Directory]
    """An output directory of train."""
    env: Annotated[str | None, arg(metavar="ENV", help=f"{ENV_HELP} By default, the run's.")] = None
    episodes: Count = 10
    """The number of episodes."""
    seed: Seed = 50_000
    """The first episode's reset seed."""
    video: FileOrFlag | None = None
    """Record the first episode, by default to DIR/video.mp4."""
    no_safety_filter: bool = False
    """Confirm that a run with constraints may be evaluated without them."""


@dataclass(frozen=True, kw_only=True)
class ExportArguments:
    """Write a trained policy as an ONNX model, which runs without this package."""

    run: Annotated[Positional[File], arg(metavar="RUN")]
    """An output directory of train, or a checkpoint."""
    out: File
    """A new .onnx file."""
    traceback: bool = False
    """Show an error's traceback."""


@dataclass(frozen=True, kw_only=True)
class InspectArguments(CommonArguments):
    """Describe demonstrations and detect anomalies."""

    demos: Positional[Demos]
    env: Annotated[str | None, arg(metavar="ENV", help=f"The env to check them against. {ENV_HELP}")] = None
    plot: File | None = None
    """Plot each column to a new .png, .pdf or .svg file."""
    loading: DemonstrationOptions


@dataclass(frozen=True, kw_only=True)
class RecordArguments(CommonArguments):
    """Record demonstrations from a Stable-Baselines3 model."""

    env: Positional[Env]
    model: Annotated[Positional[File], arg(metavar="MODEL")]
    """A zip file that an SB3 algorithm saved."""
    out: File
    """A new .npz file."""
    vec_normalize: Annotated[str | None, arg(metavar="FILE")] = None
    """The model's VecNormalize statistics, or none."""
    trust: bool = False
    """Load these pickles, which can run any code."""
    episodes: Count = 10
    """The number of episodes."""
    seed: Seed = 1000
    """The first episode's reset seed."""


@dataclass(frozen=True, kw_only=True)
class CompareArguments(RunArguments):
    """Run MobILE, cloning alone, BC and GAIL on your env and demonstrations."""

    demos: Positional[Demos]
    steps: Count | None = None
    """MobILE's real steps. By default it stops by itself."""
    seeds: Annotated[Count, SEED_GROUP] = 3
    """Seeds 0 to N-1."""
    seed_list: Annotated[Seeds | None, SEED_GROUP] = None
    """These seeds."""
    methods: Names | None = None
    """Any of mobile, cloning-alone, gail-on-states, gail-with-actions, bc. By default, all that apply."""
    gail_minutes: float = 10.0
    """GAIL's time limit for each run."""
    expert_return: float | None = None
    """By default, the mean of an npz file's `returns`."""
    jobs: Count | None = None
    """Concurrent runs. By default, one for each core."""
    scheduler: Annotated[str | None, arg(metavar="ADDRESS")] = None
    """Run on this dask.distributed cluster."""
    loading: DemonstrationOptions


@dataclass(frozen=True, kw_only=True)
class PacArguments(RunArguments):
    """Certify a policy for the real ENV from imperfect simulators and few real episodes."""

    simulator: UseAppendAction[tuple[Simulator, ...]]
    """A simulator and its keyword arguments. At least one is required."""
    horizon: int | None = None
    """By default, the real env's time limit."""
    epsilon: float = 0.1
    """The allowed loss of return."""
    delta: float = 0.05
    """The probability of a wrong claim."""
    certificate: Literal["auto", "full", "conditional"] = "auto"
    """conditional assumes that the system is a mixture of the simulators, and full does not. auto continues
    to full if that is cheap."""
    theta: float = 0.0
    """The best mixture's allowed error."""
    regions: Integers | None = None
    """A region index for each state."""
    max_episodes: Count = 10_000
    """The limit on real episodes."""
    seed: Seed = 0
    """The run's seed."""
    return_range: Annotated[tuple[float, float] | None, arg(metavar="LOW HIGH")] = None
    """Bounds on every real return. By default, from the simulators' tables."""
    planner: Literal["PPO", "A2C", "SAC", "TD3"] | None = None
    """For simulators without tables."""
    planner_steps: Count | None = None
    """The planner's steps in each round."""
    set_state: Annotated[str | None, arg(metavar="MODULE:FUNCTION")] = None
    """With --planner: sets a simulator to an observation's state."""
    target_return: float | None = None
    """With --planner: the return to certify."""

    def __post_init__(self) -> None:
        if not self.simulator:
            raise ValueError("--simulator is required.")


COMMANDS = {
    "train": TrainArguments,
    "evaluate": EvaluateArguments,
    "export": ExportArguments,
    "inspect": InspectArguments,
    "record": RecordArguments,
    "compare": CompareArguments,
    "pac": PacArguments,
}


def parse_arguments(argv: Sequence[str] | None) -> CommonArguments | ExportArguments:
    return tyro.extras.subcommand_cli_from_dict(
        dict(COMMANDS),
        prog="sb3-mobile",
        description="Imitate an expert from states alone, in few real steps.",
        args=argv,
        config=(tyro.conf.DisallowNone, tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes),
    )
