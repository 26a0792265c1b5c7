"""Hold every policy that is merged for a site to the mandate and to the signing mode."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property, partial

from enforcer.errors import PolicyError, RefusedError
from enforcer.governance.ceiling import ceiling_for, check_place, mandate_context
from enforcer.governance.mandate import LIBRARY, Mandate, failure, read_mandate
from enforcer.governance.signing import ENFORCE, OFF, Signing, choose_signing, local_lists, objection
from enforcer.plan.survey import OWN_FILES
from enforcer.policy.ceiling.narrow import Surroundings, narrow
from enforcer.policy.context import Context
from enforcer.policy.files import PROTECT, READ, WRITE
from enforcer.policy.globs import ANY_DEPTH, Pattern, quote
from enforcer.policy.model import Policy
from enforcer.policy.oversight import Oversight
from enforcer.policy.sources import Gatherer, Library, parse_toml
from enforcer.policy.table import BUILT_IN, Source
from enforcer.sandbox.system_files import BOOTSTRAP_DEVICES, BOOTSTRAP_READS

_ABOVE_EVERY_SOURCE = 1 << 30


class Governor:
    """What ``Context.govern`` holds. The mandate is read once, so a run keeps the one that it started under."""

    def __init__(self, path: str, uid: int, environment: Mapping[str, str], config: str) -> None:
        """``path`` is the mandate's, or empty. ``config`` is the folder of whoever runs the enforcer."""
        self._path = path
        self._uid = uid
        self._environment = environment
        self._config = config
        self._flags: tuple[str | None, str | None] = (None, None)
        self._watching = False
        self._warnings: list[str] = []

    @cached_property
    def mandate(self) -> Mandate | None:
        try:
            return read_mandate(self._path) if self._path else None
        except PolicyError as error:
            raise failure(self._path, error) from None

    @property
    def signing(self) -> Signing:
        return choose_signing(self.mandate.signing if self.mandate else Signing(), *self._flags, self._config)

    def take_flags(self, mode: str | None, store: str | None, without: Iterable[str], watching: bool) -> None:
        self._flags, self._watching = (mode, store), watching
        if self.mandate and self.mandate.sources:
            for layer in (layer for layer in without if layer not in self.mandate.allow_without):
                raise RefusedError(f"--without {layer}: the mandate does not allow a run to do without it")

    def verifying(self, library: Library) -> Library:
        """Each file is verified as it is read. The cache, which no signature covers, is passed by."""
        if (signing := self.signing).mode == OFF:
            return library
        return library._replace(parse=parse_toml, vouch=partial(signing.vouch, warnings=self._warnings))

    def reverified(self, stored: list[Source], context: Context) -> list[Source]:
        """No signature covers a session's copy of its policy, so under ``enforce`` the files are read again."""
        files = [source for source in stored if source.path and source.rank != BUILT_IN]
        if self.signing.mode != ENFORCE or not files:
            return stored
        folders = (f"{self._config}/policies", *LIBRARY.folders)
        gatherer = Gatherer(self.verifying(LIBRARY._replace(folders=folders)), context)
        gatherer.add_policy(files[-1].path)
        # A profile stays as the session has it, completed for the machine. Flags and patches are judged as ever.
        kept = {source.name: source for source in stored if source.rank == BUILT_IN}
        fresh = [kept.pop(each.name, each) if each.rank == BUILT_IN else each for each in gatherer.sources]
        later = stored[stored.index(files[-1]) + 1 :]
        return [*kept.values(), *fresh, *(each._replace(rank=len(fresh) + each.rank) for each in later)]

    def condition(self, context: Context) -> str:
        """The mandate in one line, for ``doctor``."""
        try:
            assert self.mandate
            if self.mandate.sources:
                ceiling_for(self.mandate, mandate_context(self._uid, context), (), context)
        except PolicyError as error:
            return f"BROKEN: {error}"
        sinks = ", ".join(sink.name for sink in self.mandate.sinks) or "none"
        ceiling = "a ceiling" if self.mandate.sources else "no ceiling"
        return f"{self._path}: {ceiling}; signing: {self.mandate.signing.mode}; sinks: {sinks}"

    def __call__(self, own: Policy, context: Context) -> Policy:
        signing, policy = self.signing, own
        if signing.mode != OFF:
            self._check_signatures(own, context, signing)
        oversight = Oversight(own, signing=signing.mode, notices=tuple(self._warnings))
        if mandate := self.mandate:
            oversight = oversight._replace(mandate=mandate.path, digest=mandate.digest, sinks=mandate.sinks)
            mandates = mandate_context(self._uid, context)
            ceiling = ceiling_for(mandate, mandates, own.sources, context) if mandate.sources else None
            check_place(mandate, mandates)
            if ceiling:
                policy, notices = narrow(own, ceiling, Surroundings(context, self._environment, _bootstrap(context)))
                oversight = oversight._replace(ceiling=ceiling, notices=(*oversight.notices, *notices))
        return _protecting(policy, self._guarded(own, signing), context)._replace(oversight=oversight)

    def _check_signatures(self, own: Policy, context: Context, signing: Signing) -> None:
        if own.trial and signing.mode == ENFORCE:
            raise PolicyError(f"signing is enforced, and --{own.trial.mode} would set the signed policy aside")
        signing.vouch_for_lists(own, self._warnings)
        if problem := objection(own.sources, context):
            if signing.mode == ENFORCE:
                raise PolicyError(f"signing is enforced: {problem}")
            if not self._warnings:
                self._warnings.append(f"NOT VERIFIED: {problem}")

    def _guarded(self, own: Policy, signing: Signing) -> list[str]:
        """As patterns, these hold for names that are not there yet, and for files that the host replaces."""
        mandated = [each.path for each in self.mandate.sources if each.rank] if self.mandate and not self._uid else []
        if signing.mode == OFF and not self._watching:
            return mandated
        files = [source.path for source in own.sources if source.path and source.rank != BUILT_IN]
        signed = [f"{path}.sig" for path in (*files, *local_lists(own))]
        return [*mandated, *signing.folders, *files, *signed, *(f"{os.path.dirname(path)}/.staging" for path in files)]


def _bootstrap(context: Context) -> list[tuple[Pattern, tuple[str, ...]]]:
    groups = ((BOOTSTRAP_READS, (READ,)), (BOOTSTRAP_DEVICES, (READ, WRITE)))
    return [(_tree(path, context, BUILT_IN), accesses) for found, accesses in groups for path in found]


def _tree(path: str, context: Context, rank: int) -> Pattern:
    return Pattern(quote(path), context.resolve(path), path, (ANY_DEPTH,), rank)


def _protecting(policy: Policy, guarded: Iterable[str], context: Context) -> Policy:
    added = (_tree(path, context, _ABOVE_EVERY_SOURCE)._replace(held_by=OWN_FILES) for path in dict.fromkeys(guarded))
    patterns = policy.files.patterns
    return policy._replace(files=policy.files._replace(patterns=patterns | {PROTECT: (*patterns[PROTECT], *added)}))
