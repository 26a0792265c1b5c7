"""Automatic checkpoints, coalesced.

A burst opens with a checkpoint of the whole workspace. Within it only the paths that a command names are looked
at. While that checkpoint is the newest and holds them as they are, nothing is stored. Otherwise they join a partial
one, so the newest always holds what the latest command took.
"""

import os
import time

from enforcer.console.progress import Progress
from enforcer.core.sandbox.account import Account
from enforcer.features.recovery.checkpoints.compare import changes
from enforcer.features.recovery.checkpoints.objects import DamagedError
from enforcer.features.recovery.checkpoints.operands import Names, endangered
from enforcer.features.recovery.checkpoints.store import AUTO, Checkpoint, Checkpoints
from enforcer.features.recovery.fs.entries import DIRECTORY, TreeEntry, entry_of

_BURST_SECONDS = 5
_BURST_FACTOR = 10  # a burst lasts at least so many times as long as its opening took
_MAX_PATHS = 200  # in one partial checkpoint, whose listings are written again as it grows


class AutoCheckpoints:
    """A taker of checkpoints before destructive commands, which shares them within a burst."""

    def __init__(self, store: Checkpoints, account: Account, session: str, root: int) -> None:
        self._store = store
        self._account = account
        self._session = session
        self._root = root
        self._silent = Progress(shown=False)
        self._whole: Checkpoint | None = None
        self._until = 0.0
        self._listings: dict[str, dict[str, TreeEntry]] = {}  # of the whole one
        self._partial: Checkpoint | None = None
        self._held: dict[Names, TreeEntry] = {}  # by the partial one
        self._directories: dict[Names, TreeEntry] = {}  # on the way to those

    def before(self, reason: str, cwd: str, argv: list[str]) -> Checkpoint | None:
        """Save what a command could destroy, and return the checkpoint, or None if none was needed.

        With no ``argv``, the command may touch anything.
        """
        named = endangered(self._root, self._store.workspace, cwd, argv) if argv else None
        if named == []:
            return None
        with self._store.locked(quiet=True):
            if named and self._whole and time.monotonic() < self._until and self._store.exists(self._whole):
                self._store.objects.hasty = True  # or each `rm` of a build would wait for the disk
                try:
                    return self._save_named(self._whole, named, reason)
                except (FileNotFoundError, NotADirectoryError, PermissionError, DamagedError):
                    pass  # the whole tree has ways of dealing with each
                finally:
                    self._store.objects.hasty = False
            return self._save_whole(reason)

    def _save_whole(self, reason: str) -> Checkpoint | None:
        began, store, earlier = time.monotonic(), self._store, self._whole
        now = store.capture(self._account, self._silent, AUTO, reason, self._session)
        same = earlier and not self._partial and store.exists(earlier) and self._is_same(earlier, now)
        self._whole = store.save(earlier._replace(root=now.root) if earlier and same else now)
        self._partial, self._held, self._listings = None, {}, {}
        self._until = time.monotonic() + max(_BURST_SECONDS, _BURST_FACTOR * (time.monotonic() - began))
        return None if same else now

    def _is_same(self, earlier: Checkpoint, now: Checkpoint) -> bool:
        try:
            return earlier.skipped == now.skipped and not any(changes(self._store.objects, earlier.root, now.root))
        except DamagedError:
            return False

    def _save_named(self, whole: Checkpoint, named: list[Names], reason: str) -> Checkpoint | None:
        fresh: dict[Names, TreeEntry] = {}
        needed = self._partial is not None
        with self._store.scanning(self._account, self._silent) as (scan, cursor):
            for names in sorted(set(named)):
                if any(names[:depth] in fresh for depth in range(len(names))):
                    continue
                for depth in range(len(names)):
                    cursor.move_to(names[:depth])
                    self._directories[names[:depth]] = entry_of(cursor.status)
                known = self._look_up(whole, names)
                if entry := scan.name(names[-1], known):
                    fresh[names] = entry
                    needed = needed or any(changes(self._store.objects, known, entry, removals=False))
        # What is newly skipped cannot be stored, but the user must be notified.
        if not fresh or not (needed or set(scan.skipped).difference(whole.skipped)):
            return None
        partial = self._partial
        if not (partial and self._store.exists(partial) and self._has_room_for(fresh)):
            partial = whole._replace(id=os.urandom(4).hex(), reason=reason, files=0, size=0, skipped=[], partial=True)
            partial, self._held, self._partial = partial._replace(created=time.time()), {}, None
        held = self._held | fresh
        grown = partial._replace(files=partial.files + scan.files, size=partial.size + scan.size)
        grown = grown._replace(root=self._tree((), held), skipped=partial.skipped + scan.skipped)
        self._partial, self._held = self._store.save(grown), held
        return grown

    def _has_room_for(self, fresh: dict[Names, TreeEntry]) -> bool:
        """Whether paths fit in the partial checkpoint. A second version of a path must not push the first out."""
        if len(self._held) + len(fresh) > _MAX_PATHS:
            return False
        return not any(new[: len(old)] == old[: len(new)] for new in fresh for old in self._held)

    def _look_up(self, whole: Checkpoint, names: Names) -> TreeEntry | None:
        entry: TreeEntry | None = whole.root
        for name in names:
            if entry is None or entry.kind != DIRECTORY:
                return None
            if entry.ref not in self._listings:
                rows = self._store.objects.listing(entry.ref)
                self._listings[entry.ref] = {child: TreeEntry(*row) for child, row in rows.items()}
            entry = self._listings[entry.ref].get(name)
        return entry

    def _tree(self, here: Names, held: dict[Names, TreeEntry]) -> TreeEntry:
        if here in held:
            return held[here]
        below: dict[str, dict[Names, TreeEntry]] = {}
        for names, entry in held.items():
            below.setdefault(names[len(here)], {})[names] = entry
        listing = {name: list(self._tree((*here, name), entries)) for name, entries in below.items()}
        return self._directories[here]._replace(ref=self._store.objects.add_listing(listing))
