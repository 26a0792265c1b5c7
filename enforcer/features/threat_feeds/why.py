"""The block lists as ``why connect`` sees them."""

from enforcer.api.load import Loaded
from enforcer.core.base.errors import PolicyError
from enforcer.core.policy.network.evaluator import FindThreat
from enforcer.core.policy.network.section import Network
from enforcer.features.threat_feeds.index import FeedStore, Threats
from enforcer.features.threat_feeds.section import feeds_of


def load_threats(loaded: Loaded, network: Network) -> FindThreat:
    """Load the local lists as they are now, and the last copy of each download."""
    settings = feeds_of(network)
    assert settings
    store, threats = FeedStore(loaded.run_context.dirs.state), Threats(settings)
    for feed in (feed for feed in settings.feeds if not store.copy(feed)):
        if not feed.is_local:
            loaded.notify([f"threat feed {feed.name} is left out: no run has downloaded it yet"])
            continue
        try:
            store.keep_local(feed)
        except (OSError, ValueError) as error:
            raise PolicyError(f"threat_feeds.local_lists: {feed.location}: {error}") from None
    for name, fd in store.opened(settings.feeds).items():
        threats.load(name, fd)
    return threats.find
