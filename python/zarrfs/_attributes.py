"""Attributes, stored by editing NAME.json or group.json in place."""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from zarrfs import _names
from zarrfs._mount import Mode
from zarrfs._protocol import read_only

_OMITTED = "zarrfs_omitted"  # in group.json, but not in the store


class Attributes(dict[str, Any]):
    """A dict whose every change is in the store when it returns. Its copies are plain dicts."""

    def __init__(self, values: dict[str, Any], path: str, mode: Mode, key: str | None) -> None:
        super().__init__(values)
        self._path, self._mode, self._key = path, mode, key

    @staticmethod
    def of_array(metadata: dict[str, Any], path: str, mode: Mode) -> Attributes:
        return Attributes(metadata["attributes"] or {}, path, mode, "attributes")

    @staticmethod
    def of_group(directory: str, mode: Mode) -> Attributes:
        path = os.path.join(directory, _names.of_group(directory))
        values = json.loads(Path(path).read_bytes())
        values.pop(_OMITTED, None)
        return Attributes(values, path, mode, None)

    def asdict(self) -> dict[str, Any]:
        return dict(self)

    def update(self, *others: Any, **values: Any) -> None:
        """Store several attributes at once."""
        self._store(dict(*others, **values), ())

    def clear(self) -> None:
        self._store({}, list(self))

    def __setitem__(self, key: str, value: Any) -> None:
        self._store({key: value}, ())

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._store({}, [key])

    def __ior__(self, other: Any) -> Attributes:  # type: ignore[override,misc]
        self.update(other)
        return self

    def pop(self, key: str, *default: Any) -> Any:
        value = dict(self).pop(key, *default)
        if key in self:
            del self[key]
        return value

    def popitem(self) -> tuple[str, Any]:
        key, value = dict(self).popitem()
        del self[key]
        return key, value

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _store(self, changed: dict[str, Any], removed: Iterable[str]) -> None:
        """Change only these keys. The mount applies the difference, so others' changes survive."""
        if self._mode == "r":
            raise read_only(self._path)
        if not all(isinstance(key, str) for key in changed):
            raise TypeError("the names of attributes are strings")
        if self._key is None and _OMITTED in changed:
            raise ValueError(f"{_OMITTED!r} is the mount's own attribute")
        changed = json.loads(json.dumps(changed, default=_plain))
        try:
            with Path(self._path).open("r+b") as file:
                document = json.load(file)
                if self._key and not document[self._key]:
                    document[self._key] = {}
                values = document[self._key] if self._key else document
                values.update(changed)
                for key in removed:
                    values.pop(key, None)
                file.seek(0)
                # Spaces cover the rest of the old text, so one write changes it all.
                file.write(json.dumps(document).encode().ljust(os.fstat(file.fileno()).st_size))
        except OSError as error:
            if error.errno == errno.EROFS:
                raise read_only(self._path) from None
            reason = f"{error.strerror}: the attributes are not stored; `zarrfs status` says why"
            raise OSError(error.errno, reason, self._path) from None
        super().update(changed)
        for key in removed:
            super().pop(key)


def _plain(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufU":
        return value.tolist()
    raise TypeError(f"an attribute is JSON, which has no {type(value).__name__}")
