"""Nested values as JSON and plain arrays, for files that must contain no executable code."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

ACTIVATIONS: list[type] = [getattr(torch.nn, name) for name in torch.nn.modules.activation.__all__]


def encode_tree(
    value: Any, arrays: dict[str, np.ndarray], get_class_name: Callable[[type], str | None]
) -> Any:
    """Keep JSON scalars, and convert other values to [tag, content]. Arrays are stored in `arrays`.

    `get_class_name` returns a class's name in the file, or None if the class is not allowed.
    """

    def encode_node(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray | torch.Tensor):
            name = str(len(arrays))
            arrays[name] = value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value
            return ["tensor" if isinstance(value, torch.Tensor) else "array", name]
        if isinstance(value, list | tuple):
            return ["list" if isinstance(value, list) else "tuple", list(map(encode_node, value))]
        if isinstance(value, dict):
            return ["dict", [[encode_node(key), encode_node(item)] for key, item in value.items()]]
        if isinstance(value, type) and get_class_name(value):
            return ["class", get_class_name(value)]
        if dataclasses.is_dataclass(value) and get_class_name(type(value)) and not isinstance(value, type):
            return ["config", encode_node((type(value), vars(value)))]
        if isinstance(value, spaces.Box):
            return ["Box", encode_node((value.low, value.high))]
        if isinstance(value, spaces.Dict):
            return ["Dict", encode_node(list(value.items()))]
        if isinstance(value, spaces.Discrete):
            return ["Discrete", encode_node(_describe_discrete_space(value, "n"))]
        if isinstance(value, spaces.MultiBinary):
            return ["MultiBinary", encode_node(value.n)]
        if isinstance(value, spaces.MultiDiscrete):
            return ["MultiDiscrete", encode_node(_describe_discrete_space(value, "nvec"))]
        raise TypeError(f"{value!r} can't be saved as plain data.")

    return encode_node(value)


def _describe_discrete_space(space: spaces.Discrete | spaces.MultiDiscrete, size_name: str) -> Any:
    """The size alone if `start` and `dtype` are the defaults, or else the constructor's keyword arguments."""
    if space.dtype == np.int64 and not np.any(space.start):
        return getattr(space, size_name)
    return {size_name: getattr(space, size_name), "start": space.start, "dtype": str(space.dtype)}


def decode_tree(tree: Any, arrays: Mapping[str, np.ndarray], resolve_class: Callable[[str], Any]) -> Any:
    """`resolve_class` is the allowlist of classes. The file's contents never cause an import."""

    def decode_node(node: Any) -> Any:
        if not isinstance(node, list):
            return node
        tag, content = node
        match tag:
            case "array":
                return arrays[content]
            case "tensor":
                return torch.tensor(arrays[content])
            case "list" | "tuple":
                return (list if tag == "list" else tuple)(map(decode_node, content))
            case "dict":
                return {decode_node(key): decode_node(item) for key, item in content}
            case "class":
                return resolve_class(content)
        content = decode_node(content)
        match tag:
            case "config" if isinstance(content[0], type) and dataclasses.is_dataclass(content[0]):
                return content[0](**content[1])
            case "Box":
                return spaces.Box(*content, dtype=content[0].dtype)
            case "Discrete" | "MultiDiscrete" if isinstance(content, dict):
                return getattr(spaces, tag)(**content)
            case "Dict" | "Discrete" | "MultiBinary" | "MultiDiscrete":
                return getattr(spaces, tag)(content)
        raise KeyError(tag)

    return decode_node(tree)
