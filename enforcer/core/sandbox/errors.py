"""A layer is probed by using it. This is how a use reports that the host lacks the layer."""

import contextlib
from collections.abc import Iterator


class MissingLayerError(Exception):
    """The host turns out to lack a layer."""

    def __init__(self, layer: str, detail: str) -> None:
        super().__init__(f"{layer}: {detail}")
        self.layer = layer
        self.detail = detail


@contextlib.contextmanager
def needing(layer: str) -> Iterator[None]:
    """Turn an OSError into a MissingLayerError for ``layer``."""
    try:
        yield
    except OSError as error:
        raise MissingLayerError(layer, describe(error)) from None


def describe(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
