"""The package examiner's process. It reads lock files and providers' answers, so it gives up root first."""

import asyncio
import codecs
import contextlib
import os
import pickle
import socket
import sys
from functools import cache, partial

from enforcer.core.linux import process
from enforcer.core.proxy.upstream.certificates import host_trust
from enforcer.features.packages.checker import batcher as desk
from enforcer.features.packages.checker.cache import FindingCache
from enforcer.features.packages.checker.checker import Examiner
from enforcer.features.packages.checker.lockfiles import locked
from enforcer.features.packages.providers import Means
from enforcer.features.packages.section.providers import LOCAL


def main() -> None:
    process.prctl(process.PR_SET_DUMPABLE, 0)
    line, settings = pickle.load(sys.stdin.buffer)
    with open(settings, "rb") as file:
        packages, given, locks, state, account, roots = pickle.load(file)
    os.chdir("/")
    process.close_all_except([line])
    os.set_inheritable(line, False)
    findings, means = FindingCache(state, account.uid), Means._make((*given, cache(partial(host_trust, roots))))
    if account.borrowed:  # the user may be unable to read root's installation
        for provider in packages.providers:
            if provider.kind != LOCAL:
                desk.load(provider.kind)
        means.trust()
        for encoding in ("idna", "utf-16", "utf-8-sig"):
            codecs.lookup(encoding)
    process.drop_privileges(account.uid, account.gid, account.groups)
    process.die_with_parent()
    examiner = Examiner(packages, means, findings, locked(locks))
    with contextlib.suppress(ConnectionError):  # the proxy has gone
        asyncio.new_event_loop().run_until_complete(examiner.serve(socket.socket(fileno=line)))
    os._exit(0)
