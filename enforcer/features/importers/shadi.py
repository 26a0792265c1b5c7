"""SHADI's policy files: plain paths, a switch and a list for the network, and blocked commands."""

from enforcer.features.importers import globs
from enforcer.features.importers.document import Fields
from enforcer.features.importers.draft import OMITTED, STRICTER, Draft

KEYS = ("allow", "read", "write", "net_block", "net_allow", "allow_command", "block_command")
# What SHADI blocks unless allow_command names it.
_ALWAYS_BLOCKED = (
    "apt brew chattr chgrp chmod chown cp dd doas fdisk ftp halt mkfs mv pacman parted pip pkexec reboot rm rmdir "
    "rsync scp sftp shred shutdown srm su sudo systemctl truncate wipefs yum"
)


def convert(draft: Draft, top: Fields) -> None:
    """Add a SHADI policy to the draft."""
    top.ignore(*(key for key in top.data if key.startswith("_")))  # comments
    draft.add("filesystem", "allow_globs", ["${WORKSPACE}"])  # as each of its launcher profiles does
    for key in ("allow", "read", "write"):
        for path in top.texts(key):
            if globs.is_for_windows(path):
                draft.note(OMITTED, key, "paths for Windows")
            elif problem := draft.glob_problem(globs.literal(path)) if path else "it is empty":
                draft.note(STRICTER, key, f"{path} is not granted: {problem}")
            else:
                draft.add("filesystem", f"{key}_globs", [globs.literal(path)])
    draft.note(STRICTER, "read", "only these paths and the system's programs, where SHADI's default profile reads all")
    listed = top.texts("net_allow")
    if top.flag("net_block", default=True):
        draft.set("network", "block", True)
        if listed:
            draft.note(STRICTER, "net_allow", "no host is allowed, as net_block is not false")
    else:
        draft.add("network", "allowed_hosts", draft.allowed_hosts("net_allow", listed) if listed else ["*"])
        draft.note(STRICTER, "net_block", "the host's loopback stays closed, and wildcards reach no private address")
    if removed := top.texts("env_remove"):
        draft.add("env", "drop", removed)
    _commands(draft, top)


def _commands(draft: Draft, top: Fields) -> None:
    spared = top.texts("allow_command")
    for rule_id, listed in (("block_command", top.texts("block_command")), ("shadi-defaults", _ALWAYS_BLOCKED.split())):
        if names := [name.rpartition("/")[2] for name in listed if name not in spared]:
            draft.rule("rule", rule_id, "deny", exe_basename=names)
    draft.note(STRICTER, "shadi-defaults", "rm, cp, mv and the rest are refused to every process, not only at launch")
