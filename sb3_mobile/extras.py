"""Imports of optional dependencies."""

import importlib
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

IMITATION_INSTALL_COMMAND = "uv pip install . --group imitation"


def import_extra(name: str, extra: str) -> ModuleType:
    """Import a module, or raise an ImportError that names the install command."""
    return _import_optional_module(name, f'pip install ".[{extra}]"')


def import_imitation(submodule: str) -> ModuleType:
    if not is_imitation_installed():
        raise _make_import_error("imitation", IMITATION_INSTALL_COMMAND)
    return _import_optional_module(f"imitation.{submodule}", IMITATION_INSTALL_COMMAND)


def is_imitation_installed() -> bool:
    """Return whether `import imitation` finds the library, not a user's module of the same name."""
    spec = find_spec("imitation")
    directories = (spec and spec.submodule_search_locations) or ()
    return any(Path(directory, "algorithms", "adversarial", "gail.py").is_file() for directory in directories)


def _import_optional_module(name: str, install_command: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise _make_import_error(name, install_command) from error


def _make_import_error(name: str, install_command: str) -> ImportError:
    return ImportError(f"This needs {name}. In a clone of sb3-mobile, run: {install_command}")
