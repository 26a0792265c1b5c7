"""The process that refreshes threat feeds. It is not the proxy, which can write no file.

- Before it connects anywhere, the process confines itself to the feeds' directory.
"""

import array  # noqa: F401  (like the rest that are unused: loaded on first use otherwise, when files are closed)
import encodings.idna
import encodings.utf_16  # noqa: F401
import json
import os
import pickle
import sys
import threading

import idna.uts46data  # noqa: F401

from enforcer.core.linux import process
from enforcer.core.proxy.confinement import confine
from enforcer.core.proxy.upstream.certificates import host_trust
from enforcer.features.threat_feeds import parse  # noqa: F401
from enforcer.features.threat_feeds.download import refresh
from enforcer.features.threat_feeds.index import FeedStore
from enforcer.features.threat_feeds.section import Feed


def main() -> None:
    """Refresh the feeds that arrive on standard input, and write back each feed's name and what went wrong."""
    state, feeds, upstream, extra_roots = pickle.load(sys.stdin.buffer)
    os.chdir("/")
    process.close_all_except([])
    store, trust = FeedStore(state), host_trust(extra_roots)
    store.prepare()

    def fetch(feed: Feed) -> None:
        os.write(0, json.dumps([feed.name, refresh(store, feed, upstream, trust)[:200]]).encode() + b"\n")

    for feed in feeds:  # the user's own files, which root may need its capabilities to read
        if feed.is_local:
            fetch(feed)
    confine(os.geteuid(), os.getegid(), None, directory=store.directory)
    for feed in feeds:
        if not feed.is_local:
            threading.Thread(target=fetch, args=(feed,)).start()
