"""Migrations of older policy and result files."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_mobile.data.trees import encode_tree


def migrate_policy_from_version_1(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Version 1 had a notation of its own for a network's class and arguments."""

    def convert_node(node: Any) -> Any:
        match node:
            case {"class": name}:
                return ["class", name]
            case {"dict": items}:
                return ["dict", [[key, convert_node(item)] for key, item in items.items()]]
            case list():
                return ["list", list(map(convert_node, node))]
            case {"box": [low, high, dtype]}:
                node = spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
            case {"discrete": size}:
                node = spaces.Discrete(size)
            case {"multi_discrete": sizes}:
                node = spaces.MultiDiscrete(sizes)
            case {"multi_binary": size}:
                node = spaces.MultiBinary(size)
        return encode_tree(node, arrays, lambda _: None)

    header.update({name: convert_node(header[name]) for name in ("class", "arguments") if name in header})
