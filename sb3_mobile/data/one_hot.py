"""Demonstrations of discrete observations."""

from dataclasses import replace

import numpy as np
from gymnasium import spaces

from sb3_mobile.data.demonstrations import Demonstrations
from sb3_mobile.data.spaces import flatten_observations


def expand_discrete_columns(demos: Demonstrations, space: spaces.Space) -> Demonstrations:
    """Replace recorded category indices with the one-hot columns of the flat state."""
    subspaces = dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}
    index_widths = {key: int(np.prod(part.shape or ())) for key, part in subspaces.items()}
    if sum(index_widths.values()) == spaces.flatdim(space):
        return demos
    has_keys = isinstance(space, spaces.Dict) and demos.keys is not None
    widths = dict(demos.keys or ()) if has_keys else index_widths
    if sum(widths.values()) != demos.width:
        return demos
    blocks = np.split(np.concatenate(demos.episodes), np.cumsum(list(widths.values()))[:-1], axis=1)
    for index, (key, width) in enumerate(widths.items()):
        if width == index_widths.get(key) and not isinstance(subspaces[key], spaces.Box):
            blocks[index] = flatten_observations(subspaces[key], blocks[index])
    episodes = np.split(np.hstack(blocks), np.cumsum([len(episode) for episode in demos])[:-1])
    keys = tuple((key, block.shape[1]) for key, block in zip(widths, blocks, strict=True))
    return replace(demos, episodes=tuple(episodes), keys=keys if has_keys else None, names=None)
