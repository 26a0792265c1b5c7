"""The strength of each file rule, and verdicts on paths as the view really enforces them."""

from enforcer.plan.host import ABI_RENAME, LANDLOCK, USERNS, Host
from enforcer.plan.strength import KERNEL, OFF, Entry
from enforcer.plan.survey import HOST_SOCKET, KERNEL_FILES, OWN_FILES, Cover
from enforcer.plan.view import BIND, EMPTY, PROC, SCRATCH, View
from enforcer.policy import globs
from enforcer.policy.files import GRANT_KEYS, HIDE, LIMIT_KEYS, NOEXEC, PROTECT, READ, WRITE, Files
from enforcer.policy.globset import GlobSet
from enforcer.policy.table import BUILT_IN
from enforcer.policy.verdict import ALLOW, DEFAULT_RULE, DENY, Verdict
from enforcer.text import shell_word

EXECUTE = "execute"
AT_START = "covers the files that exist at the start"

_LIMITS = {READ: (HIDE,), WRITE: (HIDE, PROTECT), EXECUTE: (HIDE, NOEXEC)}
_EFFECTS = {HIDE: "is hidden", PROTECT: "is protected from change", NOEXEC: "may not be executed"}
_UNDO_FLAGS = {HIDE: "--unhide", PROTECT: "--unprotect"}
_OWN_REASONS = {
    OWN_FILES: "it is the enforcer's own",
    KERNEL_FILES: "it exposes or controls the host",
    HOST_SOCKET: "it is a host socket",
}


def rule_id(key: str, pattern: globs.Pattern) -> str:
    return f"{key}:{pattern.text}"


def file_entries(files: Files, host: Host) -> list[Entry]:
    def entry(rule: str, layer: str, note: str) -> Entry:
        if host.has(layer):
            return Entry(rule, layer, KERNEL, note, silent=True)
        return Entry(rule, layer, OFF, host.lack(layer))

    entries = []
    if files.confined:
        old = "; moving a file between directories gives EXDEV" * (0 < host.landlock_abi < ABI_RENAME)
        entries.append(entry("filesystem", LANDLOCK, f"only what is granted can be read or changed{old}"))
    for key in GRANT_KEYS:
        for pattern in files.patterns[key]:
            entries.append(
                entry(rule_id(key, pattern), LANDLOCK, "" if pattern.plain else f"widened to {pattern.prefix}")
            )
    for key in LIMIT_KEYS:
        for pattern in files.patterns[key]:
            note = "an exception" if pattern.exception else AT_START
            if key == PROTECT and pattern.rank == BUILT_IN and pattern.text.endswith(".git/config"):
                note += "; git's config is read-only"
            entries.append(entry(rule_id(key, pattern), USERNS, note))
    if files.private_tmp:
        entries.append(entry("filesystem.private_tmp", USERNS, "/tmp starts empty and ends with the run"))
    return list(dict.fromkeys(entries))


def file_notices(files: Files, view: View) -> list[str]:
    notices = []
    for pattern in (pattern for key in GRANT_KEYS for pattern in files.patterns[key] if pattern.rank != BUILT_IN):
        if cover := view.limit(HIDE, pattern.prefix):
            notices.append(f"{pattern.text} is granted but stays hidden, by {cover.rule_id}{_hint(cover)}")
        elif pattern.prefix == "/tmp" and view.mount_at("/tmp").kind == SCRATCH:
            notices.append(f"{pattern.text} means the run's private /tmp; for the host's, set private_tmp = false")
        elif not pattern.plain:
            notices.append(f"{pattern.text} is widened to all of {pattern.prefix}: Landlock grants whole trees")
    return notices


def judge_path(files: Files, view: View, access: str, path: str) -> Verdict:
    """What happens when the sandbox reads, writes or executes a resolved path."""
    for key in _LIMITS[access]:
        if cover := view.limit(key, path):
            return _covered(cover, view, access, path)
    mount = view.mount_at(path)
    if access == WRITE and mount.kind == PROC:
        return Verdict(DENY, KERNEL_FILES, "/proc is read-only")
    if mount.kind == SCRATCH:
        return Verdict(ALLOW, "<private>", f"{mount.path} is private to the run, and the host's files are not in it")
    grant = view.grant(WRITE if access == WRITE else READ, path)
    lent = grant and grant.path != path and mount.kind == BIND and mount.read_only and access == WRITE
    if view.confined and (grant is None or lent or mount.kind == EMPTY):
        return Verdict(DENY, DEFAULT_RULE, f"nothing grants {access} access to {path}", _grant_flag(access, path))
    reason = f"{grant.path} is granted" if grant and view.confined else "files are open"
    for key in _LIMITS[access]:
        if pattern := GlobSet(files.patterns[key]).match(path):
            tracked = ", unless git tracks their content" * (key == HIDE and pattern.rank == BUILT_IN)
            reason += f"; {rule_id(key, pattern)} matches, but only {AT_START}{tracked}"
    return Verdict(ALLOW, grant.rule_id if grant and view.confined else DEFAULT_RULE, reason)


def _covered(cover: Cover, view: View, access: str, path: str) -> Verdict:
    reason = f"{path} {_EFFECTS[cover.key]}"
    if cover.rule_id in _OWN_REASONS:
        return Verdict(DENY, cover.rule_id, f"{reason}: {_OWN_REASONS[cover.rule_id]}")
    remedy = f"remove it from {cover.key}"
    if cover.key in _UNDO_FLAGS:
        remedy = f"{_UNDO_FLAGS[cover.key]} {shell_word(globs.quote(path))}"
    if view.confined and not view.grant(WRITE if access == WRITE else READ, path):
        remedy += " " + _grant_flag(access, path)
    return Verdict(DENY, cover.rule_id, reason, remedy)


def _grant_flag(access: str, path: str) -> str:
    return f"{'--write' if access == WRITE else '--read'} {shell_word(globs.quote(path))}"


def _hint(cover: Cover) -> str:
    return "" if cover.rule_id in _OWN_REASONS else "; add --unhide to reach it"
