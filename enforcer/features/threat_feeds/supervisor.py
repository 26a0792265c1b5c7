"""Keep a run's threat feeds fresh, in the background, and say when one is not.

- The command does not start while a required feed has no copy. A missing optional feed is reported, even under
  ``--quiet``.
- The proxy serves nothing until each feed has a copy, or is known to have none.
"""

import os
import select
import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from enforcer.core.audit.writer import AuditLog
from enforcer.core.base.errors import RefusedError
from enforcer.core.base.text import notice
from enforcer.core.sandbox.run_context import RunContext
from enforcer.core.supervisor.hooks import RunHook
from enforcer.core.supervisor.links.proxy_hooks import ProxyLinkHook
from enforcer.core.supervisor.loop import Loop
from enforcer.core.supervisor.state import RunState
from enforcer.features.threat_feeds.index import FeedStore, report
from enforcer.features.threat_feeds.section import FEED, Feed, ThreatFeeds, feeds_of

if TYPE_CHECKING:
    from enforcer.core.policy.network.upstream_proxy import UpstreamProxy
    from enforcer.core.supervisor.workers.subprocess import HelperProcess

_GRACE_SECONDS = 5  # for a download at the run's end; without it, short runs would never refresh a feed
_RETRY_SECONDS = 60
_LONGEST_WAIT = 3600
_SIGNAL_CHECK_MS = 100
_INTERRUPTS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}


class FeedHook(RunHook):
    """Starts the run's FeedLink, and holds the launch until every required feed has a copy."""

    def proxy_hook(self, state: RunState) -> ProxyLinkHook | None:
        network = state.plan.policy.network
        if network is None or (settings := feeds_of(network)) is None:
            return None

        def changed() -> None:
            if state.proxy:
                state.proxy.update()

        link = FeedLink(state.loop, settings, network.upstream, state.run_context, state.log, changed)
        link.await_required()
        return link


class FeedLink(ProxyLinkHook):
    """Downloads the feeds when they are due, and sends the proxy their indexes."""

    def __init__(
        self,
        loop: Loop,
        settings: ThreatFeeds,
        upstream: "UpstreamProxy | None",
        run_context: RunContext,
        log: AuditLog,
        changed: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._settings = settings
        self._upstream = upstream
        self._run_context = run_context
        self._log = log
        self._changed = changed
        self._store = FeedStore(run_context.dirs.state)
        self._fetcher: HelperProcess | None = None
        self._fetching: dict[str, Feed] = {}
        self.awaited = {feed.name for feed in self._settings.feeds if not self._store.copy(feed)}  # for a first copy
        self._required = {feed.name for feed in self._settings.feeds if feed.is_local or self._settings.required}
        for feed in settings.feeds:
            if feed.is_local and (copy := self._store.copy(feed)):  # the user can mend it, so every run says so
                log.notify(report(feed, copy.entries, copy.skipped))
        self._check()

    def await_required(self) -> None:
        """Wait for a copy of each required feed, before the command starts. Raises RefusedError if one gets none."""
        try:
            while self._fetcher and (missing := self.awaited & self._required):
                if _INTERRUPTS & signal.sigpending():  # they are blocked, to be forwarded to the command
                    raise RefusedError(f"interrupted while waiting for threat feed {min(missing)}")
                link = select.poll()
                link.register(self._fetcher.link, select.POLLIN)
                if link.poll(_SIGNAL_CHECK_MS):
                    self._on_report(select.POLLIN)
        except BaseException:
            if self._fetcher:
                self._fetcher.end()
            raise

    def start(self) -> tuple[object, list[int]]:
        return self._settings, []

    def update(self, send: Callable[[str, object, list[int]], None]) -> bool:
        """Send the proxy each feed's index, and return False while a first copy is still awaited."""
        if self.awaited:
            return False
        for name, fd in self._store.opened(self._settings.feeds).items():
            send(FEED, name, [fd])
            os.close(fd)
        return True

    def _check(self) -> None:
        waits = {feed: self._store.due_in(feed, self._settings.interval) for feed in self._settings.feeds}
        self._fetching = {feed.name: feed for feed, wait in waits.items() if not wait or feed.name in self.awaited}
        if not self._fetching:
            self._loop.after(min(_LONGEST_WAIT, *waits.values()), self._check_again)
            return
        from enforcer.core.supervisor.workers.subprocess import HelperProcess

        roots = self._run_context.environment.get("SSL_CERT_FILE", "")
        settings = (self._run_context.dirs.state, list(self._fetching.values()), self._upstream, roots)
        self._fetcher = HelperProcess("enforcer.features.threat_feeds.main", settings)
        self._loop.watch(self._fetcher.link.fileno(), self._on_report)

    def _check_again(self) -> None:
        self._changed()  # another run may have refreshed them
        self._check()

    def _on_report(self, events: int) -> None:
        if not self._receive():
            self._end("the fetcher has died")
            self._loop.after(min(self._settings.interval, _RETRY_SECONDS), self._check_again)
        self._changed()

    def _receive(self) -> bool:
        reports = self._fetcher.read() if self._fetcher else None
        for name, problem in reports or ():
            self._settle(self._fetching.pop(name), problem)
        return reports is not None

    def _end(self, problem: str) -> None:
        if self._fetcher:
            self._loop.forget(self._fetcher.link.fileno())
            self._fetcher.end()
            self._fetcher = None
        while self._fetching:
            self._store.note_failure(feed := self._fetching.popitem()[1])
            self._settle(feed, problem)

    def _settle(self, feed: Feed, problem: str) -> None:
        copy, problem = self._store.copy(feed), self._log.redactor.text(problem)
        self._log.event(
            "threat_feed", {"threat_feed": feed.name, "entries": copy.entries if copy else 0, "error": problem}
        )
        failure = f"threat feed {feed.name} could not be read: {problem}"
        if copy and problem:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(copy.checked))
            self._log.notify([f"{failure}; the last good copy, of {when}, stays in use"])
        elif copy:
            self._log.notify(report(feed, copy.entries, copy.skipped))
        elif feed.name in self.awaited:
            if feed.name in self._required:
                remedy = "; threat_feeds.required = false runs without it" if not feed.is_local else ""
                raise RefusedError(f"{failure}, and there is no earlier copy, so the command is not started{remedy}")
            notice(f"NOT ENFORCED: {failure}, and there is no earlier copy")  # even under --quiet
        self.awaited.discard(feed.name)

    def finish(self) -> None:
        self._loop.running = False
        if self._fetcher:
            deadline = time.monotonic() + _GRACE_SECONDS
            while self._fetching and (left := deadline - time.monotonic()) > 0:
                self._fetcher.link.settimeout(left)
                if not self._receive():
                    break
            self._end("the run ended first")
