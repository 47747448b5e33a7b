"""The names that a mount gives to the members of a directory. See docs/semantics.md."""

from __future__ import annotations

import os
import stat

# Only arrays have these views.
ELEMENTS = (".npy", ".raw")
_OF_ARRAYS = (*ELEMENTS, ".jsonl")


def members(directory: str) -> list[str]:
    with os.scandir(directory) as entries:
        listed = {entry.name: entry.is_dir() for entry in entries}
    groups = {name for name, is_group in listed.items() if is_group}
    files = listed.keys() - groups - {"_" + name for name in groups} - {of_group(directory)}
    stems = {stem for stem, end in map(os.path.splitext, files) if end in (*_OF_ARRAYS, ".json")}
    return sorted(groups | stems)


def of_group(directory: str) -> str:
    """Return the name of the file with a group's attributes."""
    taken = _is_array(directory, "group")
    return _after_losing(directory, "group") if taken else of_array(directory, "group")


def of_array(directory: str, name: str) -> str:
    """Return the name of the file with an array's metadata."""
    taken = os.path.isdir(os.path.join(directory, name + ".json"))
    return _after_losing(directory, name) if taken else name + ".json"


def is_file(path: str) -> bool:
    """Unlike os.path.isfile, never take a store's failure for a "no"."""
    try:
        return stat.S_ISREG(os.stat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return False


def _after_losing(directory: str, stem: str) -> str:
    stem = "_" + stem
    while _is_array(directory, stem) or os.path.isdir(os.path.join(directory, stem + ".json")):
        stem = "_" + stem
    return stem + ".json"


def _is_array(directory: str, name: str) -> bool:
    return any(is_file(os.path.join(directory, name + end)) for end in _OF_ARRAYS)
