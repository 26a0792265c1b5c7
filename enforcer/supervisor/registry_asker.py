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

from enforcer.linux import process
from enforcer.proxy.certificates import host_trust
from enforcer.proxy.confinement import confine
from enforcer.store.feed_fetch import Route
from enforcer.toolchains.downloads import NoRedirects, download_servers
from enforcer.toolchains.findings import Registry


def main() -> None:
    """Standard input brings the registries, and takes a line for each: its URL, its servers, and what went wrong."""
    registries, upstream, account, extra_roots = pickle.load(sys.stdin.buffer)
    os.chdir("/")
    process.close_all_except([])
    trust = host_trust("")
    process.drop_privileges(*account)  # the user chose these files
    for path in extra_roots:
        with contextlib.suppress(OSError):
            trust.load_verify_locations(path)
    confine(os.geteuid(), os.getegid(), None)

    def ask(registry: Registry) -> None:
        handlers = (Route(upstream, secure=False), NoRedirects(), urllib.request.HTTPSHandler(context=trust))
        try:
            servers, problem = download_servers(registry, urllib.request.build_opener(*handlers)), ""
        except OSError as error:
            cause = error.reason if type(error) is urllib.error.URLError else error
            servers, problem = [], getattr(cause, "strerror", None) or str(cause)
        os.write(0, json.dumps([registry.url, servers, problem[:200]]).encode() + b"\n")

    for registry in registries:
        threading.Thread(target=ask, args=(registry,)).start()
