"""How messages name the demonstrations' columns."""

from collections.abc import Sequence

from sb3_mobile.data.demonstrations import Demonstrations


def label_columns(demos: Demonstrations, observed: Sequence[int] | None) -> list[str]:
    """Return how messages name each column: by the env's flat index, and by its name if it has one."""
    indices = range(demos.width) if observed is None else observed
    names = [f" ({name!r})" for name in demos.names] if demos.names else [""] * demos.width
    return [f"coordinate {index}{name}" for index, name in zip(indices, names, strict=True)]
