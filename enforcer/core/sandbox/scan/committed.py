"""Tell whether a hidden file's content is committed, at its own path or as an example, and so is no secret.

Invariant: a sandbox cannot make that true. It can commit an object that it cannot read, since the index and the objects
directory give the id away. So each claim that is false when a run starts is written down outside the sandbox's reach,
and is believed later only if it was still false when that run ended.
"""

import contextlib
import os
from collections.abc import Collection, Iterable
from functools import cached_property

from enforcer.core.base import paths
from enforcer.core.base.atomic_write import replace_file
from enforcer.core.base.errors import EnforcerError
from enforcer.core.base.safe_fs import read_regular
from enforcer.core.git.objects import ObjectStores, blob_ids
from enforcer.core.git.repository import Repository, around
from enforcer.core.startup.digest import sha256_hex
from enforcer.core.startup.light import TYPE_CHECKING, NamedTuple
from enforcer.core.state.cache import Cache

if TYPE_CHECKING:
    from enforcer.core.git.commits import Commits

OWN_PATH, EXAMPLE = "own-path", "example"

_VERSION = "1"
_MAX_SPARED = 1 << 20
_MAX_RECORD = 1 << 28
_HEX = "0123456789abcdef"
_ENDED = "0"  # in place of a pid, in the name of a record that is final


class Claim(NamedTuple):
    """That a hidden file's content is committed."""

    kind: str  # OWN_PATH or EXAMPLE
    object_id: str
    path: str


class Committed:
    """The committed content of the repositories that one scan meets."""

    def __init__(self, cache: Cache, directory: str) -> None:
        """``directory`` holds the claims that are in doubt."""
        self._cache = cache
        self._directory = directory
        self._stores: dict[str, ObjectStores] = {}
        self._commits: dict[Repository, Commits] = {}

    def stores(self, repository: Repository) -> ObjectStores:
        return self._stores.setdefault(repository.common_dir, ObjectStores(repository.common_dir))

    def holds(self, path: str) -> bool:
        """Whether a file holds exactly what is committed for it."""
        content = read_regular(path, _MAX_SPARED)
        try:
            if not (repositories := around(paths.parent(path))) or len(content) != os.lstat(path).st_size:
                return False
            stored = [blob for blob in blob_ids(content) if any(self.stores(repositories[0]).copies(blob))]
        except OSError:
            return False
        claims = [Claim(OWN_PATH, blob.hex(), path) for blob in stored]
        return any(self.is_believed(claim) for claim in self.supported(claims))

    def is_believed(self, claim: Claim) -> bool:
        """Whether no run can have made a claim true."""
        return (claim.kind, claim.object_id) not in self._doubted

    def supported(self, claims: Collection[Claim]) -> dict[Claim, list[str]]:
        """Return the claims that the nearest repository bears out, each with the paths that have the content."""
        found: dict[Claim, list[str]] = {}
        by_repository: dict[Repository, list[Claim]] = {}
        for claim in claims:
            for repository in around(paths.parent(claim.path))[:1]:
                by_repository.setdefault(repository, []).append(claim)
        for repository, group in by_repository.items():
            commits = self._commits_of(repository)
            for claim in (claim for claim in group if claim.kind == OWN_PATH):
                if commits.hold(_relative(claim.path, repository), [bytes.fromhex(claim.object_id)]):
                    found[claim] = [claim.path]
            if examples := [claim for claim in group if claim.kind == EXAMPLE]:
                found |= self._examples(repository, examples)
        return found

    def _examples(self, repository: Repository, claims: list[Claim]) -> dict[Claim, list[str]]:
        commits = self._commits_of(repository)
        ids = {bytes.fromhex(claim.object_id) for claim in claims}
        near = sorted({_relative(claim.path, repository).rpartition("/")[0] for claim in claims})
        inputs = (repository, commits.head, sorted(ids), near)
        places: dict[str, list[str]] = {}
        for blob, path in self._cache.get("git-places", inputs, lambda: commits.places(ids, near)):
            places.setdefault(blob.hex(), []).append(paths.child(repository.root, path))
        others = {claim: [path for path in places.get(claim.object_id, ()) if path != claim.path] for claim in claims}
        return {claim: found for claim, found in others.items() if found}

    def _commits_of(self, repository: Repository) -> "Commits":
        from enforcer.core.git.commits import Commits

        return self._commits.setdefault(repository, Commits(repository))

    def doubt(self, claims: Collection[Claim], owner: str = "") -> None:
        """Write down claims that are false as a run starts."""
        if not claims:
            return
        record = os.fsencode("\0".join((_VERSION, *(field for claim in sorted(claims) for field in claim))))
        try:
            os.makedirs(self._directory, 0o700, exist_ok=True)
            replace_file(f"{self._directory}/{owner or os.getpid()}-{sha256_hex(record)[:16]}", record, 0o600)
        except OSError as error:
            raise EnforcerError(f"cannot write to {self._directory}: {error.strerror}") from None

    def settle(self) -> None:
        """Drop the doubts of this process and of dead ones, except about claims that have come true meanwhile."""
        for name in self._records():
            pid = name.partition("-")[0]
            if pid != _ENDED and (pid == str(os.getpid()) or not os.path.exists(f"/proc/{pid}")):
                with contextlib.suppress(OSError, EnforcerError):  # the doubts then stay
                    self.doubt(self.supported(self._read(name)), _ENDED)
                    os.unlink(f"{self._directory}/{name}")

    @cached_property
    def _doubted(self) -> set[tuple[str, str]]:
        return {(claim.kind, claim.object_id) for name in self._records() for claim in self._read(name)}

    def _records(self) -> Iterable[str]:
        try:
            return [name for name in os.listdir(self._directory) if name.partition("-")[0].isdigit()]
        except OSError:
            return []

    def _read(self, name: str) -> list[Claim]:
        version, *fields = os.fsdecode(read_regular(f"{self._directory}/{name}", _MAX_RECORD)).split("\0")
        claims = map(Claim, fields[::3], fields[1::3], fields[2::3]) if version == _VERSION else ()
        return [claim for claim in claims if len(claim.object_id) in (40, 64) and not claim.object_id.strip(_HEX)]


def _relative(path: str, repository: Repository) -> str:
    return path[len(repository.root) :].lstrip("/")
