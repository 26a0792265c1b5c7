"""Deny the files that secrets are read from."""

from collections.abc import Iterable

from enforcer.core.policy.context import Context
from enforcer.core.policy.files.rules import HIDE, Files
from enforcer.core.policy.match.globs import ANY_DEPTH, Pattern, quote
from enforcer.features.secrets.references import FILE, SecretRef


def hiding_sources(files: Files, secrets: Iterable[SecretRef], context: Context, rank: int) -> Files:
    """Return the file rules with each ``file:`` source hidden. ``rank`` is above every exception's.

    As patterns, the sources are masked again when the host replaces them.
    """
    sources = (secret.location for secret in secrets if secret.kind == FILE)
    added = (Pattern(quote(path), context.resolve(path), path, (ANY_DEPTH,), rank) for path in sources)
    return files._replace(patterns=files.patterns | {HIDE: (*files.patterns[HIDE], *added)})
