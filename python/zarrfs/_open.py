"""From a store, a URL or a path in a mount to its group or array."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from zarrfs import _names
from zarrfs._array import Array, device_name
from zarrfs._group import Group
from zarrfs._mount import Location, Mode, Mount, Place, Source, check_mode, is_in_mount


def open(path: Location, device: object = "cpu", mode: Mode | None = None, **flags: object) -> Any:
    """Return the Group or Array at a store, a URL, or a path in a mount.

    `device` is where results go: "cpu", "cuda" for the current GPU, or "cuda:N". A store or URL is
    mounted with the flags, as by `mount`, and is read-only unless the mode is "r+". In a mount,
    changes work wherever it allows them, unless the mode is "r".
    """
    check_mode(mode or "r")
    location, device = os.fspath(path), device_name(device)
    if not _is_store(location):
        if flags:
            raise TypeError(f"{min(flags)!r} is for a store or a URL; {location} is in a mount")
        return _open_place(Place.of(location), device, mode or "r+")
    mount = Mount(Source.of(location, mode or "r", flags))
    try:
        opened = _open_place(Place(mount, ""), device, mode or "r")
    except BaseException:
        mount.close()
        raise
    opened._owned = mount
    return opened


def _is_store(location: str) -> bool:
    if "://" in location or not location:
        return True
    if location.endswith(_names.ELEMENTS) and not os.path.isdir(location):
        return False
    path = os.path.abspath(location)
    return not is_in_mount(path if os.path.exists(path) else os.path.dirname(path))


def _open_place(place: Place, device: str, mode: Mode) -> Any:
    path = place.path
    if os.path.isdir(path):
        group = Group(place, device, mode)
        # A mount shows a store that is one array as "array".
        if os.path.ismount(path) and isinstance(array := group.get("array"), Array):
            if array._files.description["path"] == "":
                return array
            array.close()
        return group
    if not path.endswith(_names.ELEMENTS):
        directory, name = os.path.split(place.inside)
        with suppress(KeyError):
            return Group(place._replace(inside=directory), device, mode)[name]
    return Array(place, device, mode)
