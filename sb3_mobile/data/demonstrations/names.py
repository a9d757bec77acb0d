"""The role that a column's name gives it."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

# If several columns have one role, the name listed first is used. Names are normalized regular expressions.
# An underscore between words is optional, so that "episode_id" matches "EpisodeID".
ROLE_NAMES = {
    "obs": "obs observations? states? ob",
    "next_obs": "next_obs next_observations? next_states? obs_next new_obs obs2",
    "actions": "acts actions? act acs",
    "episode": "episodes? episode_(ids?|index|idx|number|num|no) ep traj trajectory trial "
    "(ep|traj|trajectory|run|demo)_id",
    "lengths": "(episode_|ep_|traj_)?lengths ep_lens",
    "indices": "indices",
    "starts": "episode_starts? starts is_first split_points",
    "ends": "episode_ends",
    "terminal": "(next_)?dones? terminals? terminated terminations is_(terminal|done)",
    "timeout": "timeouts? truncated truncations",
    "last": "is_last episode_terminals",
    "step": r"steps? time_steps? step_(id|count) frame frame_index index unnamed_\d+(_\d+)?",
    "time": r"times? time_stamps? time_m?s date_time (\w+_)?stamp(_secs?)?",
    # A clock only if its values are monotonic: "T" may be a temperature, and "time_to_go" a coordinate.
    "clock": r"t ts tout (\w+_)?(time|timestamp|elapsed|clock)(_\w+)? seconds secs? ms millis micros",
    "ignored": r"rews? (\w+_)?rewards? (episode_)?returns? infos? next_success task_index seed "
    r"global_step meta(data)? (\w+_)?header_(seq|stamp\w*|frame_id)",
}
RANKED_PATTERNS = [
    (role, re.compile(re.sub(r"(?<=[a-z)])_", "_?", name)))
    for role, names in ROLE_NAMES.items()
    for name in names.split()
]
# A vector may be spread over columns: "obs_0", "obs[1]", "action.x", "observation.state".
COMPONENT = re.compile(r"(\D+?)_?(\d+)|((?:next_)?(?:obs|observations?|state)|actions?|reward|infos?)_(\w+)")


class Role(NamedTuple):
    kind: str | None
    rank: int = 0
    component: str = ""


@lru_cache(maxsize=2**15)
def normalize_name(name: Any) -> str:
    """Remove letter case, punctuation and a unit: "Time (s)" gives "time"."""
    return re.sub(r"\W+", "_", re.sub(r"\s*[(\[]\D*[)\]]\s*$", "", str(name)).casefold()).strip("_")


@lru_cache(maxsize=2**15)
def get_role(name: Any) -> Role:
    normalized = normalize_name(name)
    for rank, (kind, pattern) in enumerate(RANKED_PATTERNS):
        if pattern.fullmatch(normalized):
            return Role(kind, rank)
    if match := COMPONENT.fullmatch(normalized):
        stem = get_role(match[1] or match[3])
        if stem.kind in ("obs", "next_obs", "actions", "ignored") and not stem.component:
            return stem._replace(component=match[2] or match[4])
    return Role(None, len(RANKED_PATTERNS))


def find_names(names: Any, *kinds: str) -> list[Any]:
    """Return the names that have one of these roles and are not components, best first."""
    return sorted((n for n in names if get_role(n).kind in kinds and not get_role(n).component), key=get_role)


def strip_next_affix(name: Any) -> str:
    """Return "x" for "next_x" and "x_next"."""
    return re.sub("^next_|_next$", "", str(name))


def is_image_name(name: Any) -> bool:
    return re.search(r"(^|_)(images_\w+|images?|img|rgb|pixels)$", normalize_name(name)) is not None


def get_natural_key(name: Any) -> list[Any]:
    """Return a sort key that puts "episode_2" before "episode_10"."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(name)))]
