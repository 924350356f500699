"""JSON with a format, a version and a checksum, as tunings and the logs of trials are stored."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from lanewise.ir.errors import ArgumentError

Parsed = TypeVar("Parsed")


class Format(NamedTuple):
    kind: str
    version: int
    fields: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"lanewise {self.kind}"

    def document(self, body: Mapping[str, Any]) -> dict[str, Any]:
        return {"format": self.name, "version": self.version, **body, "checksum": checksum(body)}

    def parse(self, data: bytes, where: str, make: Callable[..., Parsed]) -> Parsed:
        """Checks a document, and gives `make(**fields)`. An error calls the document `where`."""
        try:
            content = json.loads(data)
            name, version = content["format"], content["version"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise ArgumentError(f"{where} is damaged, or is not a {self.kind}") from None
        if (name, version) != (self.name, self.version):
            wanted = f"{self.name} of version {self.version}"
            raise ArgumentError(f"{where} is a {name} of version {version}, not a {wanted}")
        try:
            body = {field: content[field] for field in self.fields}
            if content["checksum"] != checksum(body):
                raise ValueError
            return make(**body)
        except (ValueError, KeyError, TypeError):
            raise ArgumentError(f"{where} is damaged: tune again") from None


def checksum(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]
