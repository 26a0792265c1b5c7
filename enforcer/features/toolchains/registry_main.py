"""The process that asks registries where their files come from. It is confined, as the user, before it connects."""

import contextlib
import encodings.idna  # noqa: F401  (like idna's table: loaded on first use otherwise, when files are closed)
import json
import os
import pickle
import sys
import threading
import urllib.error
import urllib.request

import idna.uts46data  # noqa: F401

from enforcer.core.linux import process
from enforcer.core.proxy.confinement import confine
from enforcer.core.proxy.upstream.certificates import host_trust
from enforcer.features.threat_feeds.download import FeedRoute
from enforcer.features.toolchains.downloads import NoRedirects, download_servers


def main() -> None:
    """Answer the questions on standard input: write back a null, then each one's number, servers and problem."""
    questions, upstream, account = pickle.load(sys.stdin.buffer)
    os.chdir("/")
    process.close_all_except([])
    trusts = {roots: host_trust("") for roots in {roots for _, _, roots in questions}}
    process.drop_privileges(*account)  # the user chose these files
    for roots, trust in trusts.items():
        for path in roots:
            with contextlib.suppress(OSError):
                trust.load_verify_locations(path)
    confine(os.geteuid(), os.getegid(), None)

    def ask(index: int, ecosystem: str, url: str, roots: tuple[str, ...]) -> None:
        handlers = (
            FeedRoute(upstream, secure=False),
            NoRedirects(),
            urllib.request.HTTPSHandler(context=trusts[roots]),
        )
        try:
            servers, problem = download_servers(ecosystem, url, urllib.request.build_opener(*handlers)), ""
        except OSError as error:
            cause = error.reason if type(error) is urllib.error.URLError else error
            servers, problem = [], getattr(cause, "strerror", None) or str(cause)
        os.write(0, json.dumps([index, servers, problem[:200]]).encode() + b"\n")

    os.write(0, b"null\n")
    for index, question in enumerate(questions):
        threading.Thread(target=ask, args=(index, *question)).start()
