"""`MobILEConfig` fields from a TOML file."""

import tomllib
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from sb3_mobile.mobile.config import MobILEConfig, resolve_config

CLASS_KEY = "class"


def read_config_file(path: Path) -> dict[str, Any]:
    """Return a nested dict for `MobILE(config=)`, with each value checked against its field's type."""
    try:
        return _convert_table(tomllib.loads(path.read_text("utf-8-sig")), MobILEConfig, "config")
    except (ValueError, TypeError) as error:
        raise ValueError(f"Invalid config file {path}: {error}") from error


def _convert_table(table: dict[str, Any], config_class: Any, path: str) -> dict[str, Any]:
    names, annotations = [field.name for field in fields(config_class)], get_type_hints(config_class)
    if unknown := [name for name in table if name not in names]:
        raise ValueError(f"{path} has no field {unknown[0]!r}. Its fields are {', '.join(names)}.")
    return {name: _convert_value(value, annotations[name], f"{path}.{name}") for name, value in table.items()}


def _convert_value(value: Any, annotation: Any, path: str) -> Any:
    options = get_args(annotation) if get_origin(annotation) is Union else (annotation,)
    if isinstance(value, dict) and (classes := [option for option in options if is_dataclass(option)]):
        if CLASS_KEY not in value:
            return _convert_table(value, classes[0], path)
        return _build_config(value, classes, path)
    if value == "none" and NoneType in options:  # TOML has no null.
        return None
    for option in options:
        parameters = get_args(option)
        if get_origin(option) is tuple and isinstance(value, list):
            item_types = parameters[:1] * len(value) if parameters[-1] is ... else parameters
            if len(item_types) == len(value):
                return tuple(_convert_value(*pair, path) for pair in zip(value, item_types, strict=True))
        elif get_origin(option) is dict and isinstance(value, dict):  # TOML's keys are text.
            return {
                parameters[0](key): _convert_value(item, parameters[1], path) for key, item in value.items()
            }
        elif type(value) is option or (get_origin(option) is Literal and value in parameters):
            return value
        elif option is float and type(value) is int:
            return float(value)
    expected = annotation.__name__ if isinstance(annotation, type) else annotation
    raise ValueError(f"{path} must be of type {expected}, not {value!r}.")


def _build_config(table: dict[str, Any], classes: list[Any], path: str) -> Any:
    """Build the class that the table names, from that class's defaults."""
    table, class_by_name = dict(table), {each.__name__: each for each in classes}
    if (class_name := table.pop(CLASS_KEY)) not in class_by_name:
        raise ValueError(f"{path}.{CLASS_KEY} must be one of {', '.join(class_by_name)}, not {class_name!r}.")
    config_class = class_by_name[class_name]
    values = _convert_table(table, config_class, path)
    for name, value in values.items():
        if isinstance(value, dict) and is_dataclass(getattr(config_class, name)):
            values[name] = resolve_config(value, getattr(config_class, name))
    return config_class(**values)
