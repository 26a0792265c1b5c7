"""Keep a run from editing its own block lists, and tell ``check`` what is wrong with them."""

import os

from enforcer.core.base.errors import PolicyError
from enforcer.core.sandbox.scan.hooks import ScanAdditions, ScanRequest
from enforcer.features.threat_feeds.index import FeedStore, report
from enforcer.features.threat_feeds.section import Feed, feeds_of


def scan(request: ScanRequest) -> ScanAdditions:
    """Make the local lists read-only. Raises PolicyError if a list cannot be read."""
    settings = feeds_of(request.policy.network)
    feeds = settings.feeds if settings else ()
    lists = [feed.location for feed in feeds if feed.is_local]
    for path in lists:
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise PolicyError(f"threat_feeds.local_lists: cannot read {path}; a path starts at the policy's folder")
    if request.launching:  # a run reports on its lists once it has indexed them
        return ScanAdditions(protected=lists)
    store = FeedStore(request.run_context.dirs.state)
    return ScanAdditions(protected=lists, notices=[line for feed in feeds for line in _faults(store, feed)])


def _faults(store: FeedStore, feed: Feed) -> list[str]:
    if copy := store.copy(feed):
        return report(feed, copy.entries, copy.skipped)
    if not feed.is_local:
        return []
    from enforcer.features.threat_feeds.parse import Skipped, domains

    skipped = Skipped()
    try:
        with open(feed.location, "rb") as file:
            entries = sum(1 for _ in domains(file.read(), skipped))
    except (OSError, ValueError) as error:
        raise PolicyError(f"threat_feeds.local_lists: {feed.location}: {error}") from None
    return report(feed, entries, str(skipped))
