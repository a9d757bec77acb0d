"""tyro annotations that convert and validate the command's values."""

import ast
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from tyro.constructors import PrimitiveConstructorSpec


def _parse_keyword(text: str) -> tuple[str, Any]:
    """Parse KEY=VALUE, where the value is a Python or JSON literal, or else text."""
    key, separator, value = text.partition("=")
    if not separator or not key.isidentifier():
        raise ValueError(f"{text!r} is not KEY=VALUE")
    with suppress(ValueError, SyntaxError):
        return key, ast.literal_eval(value)
    with suppress(ValueError):
        return key, json.loads(value)
    return key, value


def _parse_integer(minimum: int, text: str) -> int:
    if not text.isdecimal() or int(text) < minimum:
        raise ValueError(f"expected an integer of at least {minimum}, not {text!r}")
    return int(text)


def _parse_column(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _parse_constraint(texts: list[str]) -> tuple[int | str, tuple[float | None, ...]]:
    return _parse_column(texts[0]), tuple(None if text == "none" else float(text) for text in texts[1:])


def _parse_path(text: str) -> Path:
    return Path(text).expanduser()


def _parse_optional_path(texts: list[str]) -> Path | bool:
    if len(texts) > 1:
        raise ValueError(f"expected at most one file, not {texts}")
    return _parse_path(texts[0]) if texts else True


def _make_spec(nargs: Any, metavar: str, parse: Callable[[list[str]], Any]) -> PrimitiveConstructorSpec:
    return PrimitiveConstructorSpec(nargs, metavar, parse, lambda _: True, lambda value: [str(value)])


def _make_value_spec(metavar: str, parse: Callable[[str], Any]) -> PrimitiveConstructorSpec:
    return _make_spec(1, metavar, lambda texts: parse(texts[0]))


def _make_list_spec(metavar: str, parse: Callable[[str], Any]) -> PrimitiveConstructorSpec:
    def parse_list(texts: list[str]) -> list[Any]:
        if not texts:
            raise ValueError("expected at least one value")
        return list(map(parse, texts))

    return _make_spec("*", f"{metavar} [{metavar} ...]", parse_list)


def _parse_simulator(texts: list[str]) -> tuple[str, list[tuple[str, Any]]]:
    if not texts:
        raise ValueError("expected an env id")
    return texts[0], list(map(_parse_keyword, texts[1:]))


Count = Annotated[int, _make_value_spec("N", partial(_parse_integer, 1))]
EpisodeLength = Annotated[int, _make_value_spec("N", partial(_parse_integer, 2))]
Seed = Annotated[int, _make_value_spec("S", partial(_parse_integer, 0))]
Seeds = Annotated[list[int], _make_list_spec("S", partial(_parse_integer, 0))]
Integers = Annotated[list[int], _make_list_spec("I", int)]
Names = Annotated[list[str], _make_list_spec("NAME", str)]
Column = Annotated[int | str, _make_value_spec("C", _parse_column)]
Columns = Annotated[list[int | str], _make_list_spec("C", _parse_column)]
Constraint = Annotated[tuple[int | str, tuple], _make_spec(3, "C LOW HIGH", _parse_constraint)]
Directory = Annotated[Path, _make_value_spec("DIR", _parse_path)]
File = Annotated[Path, _make_value_spec("FILE", _parse_path)]
FileOrFlag = Annotated[Path | bool, _make_spec("*", "[FILE]", _parse_optional_path)]
Keyword = Annotated[tuple[str, Any], _make_value_spec("KEY=VALUE", _parse_keyword)]
Simulator = Annotated[
    tuple[str, list[tuple[str, Any]]], _make_spec("*", "ENV [KEY=VALUE ...]", _parse_simulator)
]
