"""The one error that the matrix reports without a traceback."""


class MatrixError(Exception):
    """Says what happened and what to do."""
