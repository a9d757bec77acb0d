"""Trained policies in files that the command line names."""

import pickle
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize

from sb3_mobile.data.files import HEADER_KEY
from sb3_mobile.mobile.algorithm import MobILE
from sb3_mobile.mobile.normalization import detect_normalized_training
from sb3_mobile.mobile.run_directory import MODEL_FILE


@dataclass(frozen=True)
class TrainedPolicy:
    """The part of an SB3 algorithm that `MobILE(policy=)` reads."""

    policy: BasePolicy
    statistics: VecNormalize | None

    def get_vec_normalize_env(self) -> VecNormalize | None:
        return self.statistics


def load_starting_policy(path: Path, statistics_path: str | None, trust: bool) -> MobILE | TrainedPolicy:
    """Read an output directory or a MobILE checkpoint, which run no code, or an SB3 model."""
    path = path / MODEL_FILE if path.is_dir() else path
    with path.open("rb") as file:
        is_sb3_model = (
            zipfile.is_zipfile(file) and f"{HEADER_KEY}.npy" not in zipfile.ZipFile(file).namelist()
        )
    if is_sb3_model:
        check_trust(trust)
        return unpickle_model(path, statistics_path)
    if statistics_path is not None:
        raise ValueError(
            "--vec-normalize is only for an SB3 model. A MobILE checkpoint holds its statistics."
        )
    return MobILE.load(path)


def check_trust(trust: bool) -> None:
    if not trust:
        raise ValueError(
            "SB3's files are pickles, and loading one can run any code. If you trust them, add --trust."
        )


def unpickle_model(path: Path, statistics_path: str | None) -> TrainedPolicy:
    """Read any SB3 algorithm's zip, which runs whatever code it holds. `statistics_path` may be "none"."""
    unused = dict.fromkeys(("learning_rate", "lr_schedule", "clip_range", "exploration_schedule"), 0.0)
    data, parameters, _ = load_from_zip_file(path, custom_objects=unused, device="cpu")
    if not data or "policy" not in parameters:
        raise ValueError(f"{path} is not a model saved by Stable-Baselines3.")
    kwargs = data.get("policy_kwargs", {}) | ({"use_sde": True} if data.get("use_sde") else {})
    policy = data["policy_class"](data["observation_space"], data["action_space"], lambda _: 0.0, **kwargs)
    policy.load_state_dict(parameters["policy"])
    was_normalized = detect_normalized_training(data)
    if was_normalized is not False and statistics_path is None:
        raise ValueError(
            f"This model {'was' if was_normalized else 'may have been'} trained under VecNormalize. Give "
            "its statistics with --vec-normalize FILE, or --vec-normalize none for raw observations."
        )
    if not statistics_path or statistics_path == "none":
        return TrainedPolicy(policy, None)
    return TrainedPolicy(policy, _unpickle_statistics(Path(statistics_path)))


def _unpickle_statistics(path: Path) -> VecNormalize:
    with suppress(pickle.UnpicklingError, EOFError):
        if isinstance(statistics := pickle.loads(path.read_bytes()), VecNormalize):
            return statistics
    raise ValueError(f"{path} was not written by VecNormalize.save.")
