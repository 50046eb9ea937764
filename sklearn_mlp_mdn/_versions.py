"""The format version of saved state. Every later release must open every earlier one.

To change what is saved, raise ``FORMAT_VERSION``, convert older states in
``upgrade``, and add fixtures of the new version beside those in ``tests/fixtures``.
"""

from collections.abc import Iterable, Mapping
from typing import Any

FORMAT_VERSION = 1


def stamp(state: Mapping[str, Any]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, **state}


def incomplete(name: str, detail: object) -> ValueError:
    return ValueError(
        f"The saved {name} is incomplete or damaged ({detail}). Restore the file from "
        "a copy, or fit and save the model again."
    )


def upgrade(state: dict[str, Any], name: str, keys: Iterable[str]) -> dict[str, Any]:
    """Return a saved state in the current format, checking that it has ``keys``."""
    version = state.get("format_version") if isinstance(state, dict) else None
    if not isinstance(version, int) or version < 1:
        raise incomplete(name, "it has no format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {name} was saved in format version {version} by a newer release; "
            f"this one reads up to version {FORMAT_VERSION}. Upgrade sklearn-mlp-mdn."
        )
    missing = [key for key in keys if key not in state]
    if missing:
        raise incomplete(name, f"it lacks {missing}")
    return state
