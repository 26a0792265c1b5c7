"""Keep a run from editing its own block lists."""

import os

from enforcer.core.base.errors import PolicyError
from enforcer.core.sandbox.scan.hooks import ScanAdditions, ScanRequest
from enforcer.features.threat_feeds.section import feeds_of


def scan(request: ScanRequest) -> ScanAdditions:
    """Make the local lists read-only. Raises PolicyError if a list cannot be read."""
    settings = feeds_of(request.policy.network)
    lists = [feed.location for feed in settings.feeds if feed.is_local] if settings else []
    for path in lists:
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise PolicyError(f"threat_feeds.local_lists: cannot read {path}; a path starts at the policy's folder")
    return ScanAdditions(protected=lists)
