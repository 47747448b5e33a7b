"""A directory of a mount, as a mapping of its members."""

from __future__ import annotations

import errno
import functools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from zarrfs import _names
from zarrfs._array import Array, device_name
from zarrfs._attributes import Attributes
from zarrfs._mount import Mode, Mount, Place


class Group(Mapping[str, Any]):
    """Arrays and groups by name, or by a path such as "climate/temp". Each use asks the mount."""

    # Mapping's own comparison would open every member.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, place: Place, device: object, mode: Mode) -> None:
        self._place, self.path, self.device, self.mode = (
            place,
            place.path,
            device_name(device),
            mode,
        )
        self._owned: Mount | None = None

    @functools.cached_property
    def attrs(self) -> Attributes:
        """The attributes, as they were at first use. Changes are stored."""
        return Attributes.of_group(self.path, self.mode)

    def __getitem__(self, key: str) -> Any:
        place = self._find(key)
        if place is None:
            raise KeyError(key)
        if os.path.isdir(place.path):
            return Group(place, self.device, self.mode)
        if place.path.endswith(_names.ELEMENTS):
            return Array(place, self.device, self.mode)
        return OpaqueArray(place.path, self.mode)

    def __contains__(self, key: object) -> bool:
        return self._find(key) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(_names.members(self.path))

    def __len__(self) -> int:
        return len(_names.members(self.path))

    def close(self) -> None:
        """End the mount, if opening this group made it."""
        if self._owned:
            self._owned.close()

    def __enter__(self) -> Group:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, (self._place, self.device, self.mode)

    def __repr__(self) -> str:
        return f"<zarrfs.Group {self.path!r} on {self.device}>"

    def _find(self, key: object) -> Place | None:
        """Return a group's directory, or the best file of an array."""
        if not isinstance(key, str) or "\0" in key:
            return None
        parts = key.strip("/").split("/")
        if {"", ".", ".."} & set(parts):
            return None
        os.statvfs(self.path)  # A mount that has ended is not an empty one.
        parent, name = self._place.child("/".join(parts[:-1])), parts[-1]
        for end in _names.ELEMENTS:
            if _names.is_file((place := parent.child(name + end)).path):
                return place
        if os.path.isdir((place := parent.child(name)).path):
            return place
        file = _names.of_array(parent.path, name)
        if _names.is_file((place := parent.child(file)).path):
            return None if file == _names.of_group(parent.path) else place
        return None


class OpaqueArray:
    """An array of strings, or one that the mount cannot read. It has only its metadata."""

    def __init__(self, path: str, mode: Mode) -> None:
        metadata = json.loads(Path(path).read_bytes())
        self.path, self.shape = path, tuple(metadata["shape"] or ())
        self.attrs = Attributes.of_array(metadata, path, mode)
        self._reason = metadata.get("error") or f"its elements vary in length: read {path}l"

    def __getitem__(self, key: object) -> NoReturn:
        raise OSError(errno.ENOTSUP, f"the array cannot be sliced: {self._reason}", self.path)

    def __repr__(self) -> str:
        return f"<zarrfs.OpaqueArray {self.path!r} {self.shape}: {self._reason}>"
