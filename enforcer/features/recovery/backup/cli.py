"""``enforcer backup``."""

import json
import os

from enforcer.console.parser import Parser
from enforcer.core.base.errors import EnforcerError
from enforcer.core.base.text import notice
from enforcer.core.sandbox.account import choose_account
from enforcer.core.sandbox.probe import host as probe_host
from enforcer.core.state import dirs

_DESCRIPTION = "Save the configuration, policies, sessions and audit logs in one file, without secrets."
_EXAMPLES = """\
  enforcer backup -o ~/enforcer.tar.gz --verify
  sudo enforcer backup -o /root/enforcer.tar.gz"""
_MAX_NOTICES = 30


def main(arguments: list[str]) -> int:
    parser = Parser("backup", "-o FILE [--verify] [--json]", _DESCRIPTION, _EXAMPLES)
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the archive to write, or to replace")
    parser.add_argument("--verify", action="store_true", help="read it back and check it before it takes that name")
    parser.add_argument("--json", action="store_true", help="print what it holds, and what was left out")
    options = parser.parse_args(arguments)
    if options.output in ("", "-"):
        parser.error("-o needs the name of a file")
    own = own_dirs()
    from enforcer.features.recovery.backup.create import write_backup

    try:
        items, left_out = write_backup(own, options.output, options.verify)
    except OSError as error:
        ours = str(error.filename).startswith((own.config, own.state))
        where = f"{error.filename}: " if ours else ""
        raise EnforcerError(f"cannot back up to {options.output}: {where}{error.strerror}") from None
    if options.json:
        omitted = [{"path": file.path, "reason": file.exclusion_reason} for file in left_out]
        print(json.dumps({"v": 1, "files": [item.path for item in items], "left_out": omitted}))
    listed = sorted(left_out, key=lambda file: file.name.endswith(".txt"))
    for file in listed[:_MAX_NOTICES]:
        notice(f"left out: {file.path}: {file.exclusion_reason}")
    if len(listed) > _MAX_NOTICES:
        notice(f"left out: {len(listed) - _MAX_NOTICES} more, which --json lists")
    notice(f"{len(items)} files saved in {options.output}{', and verified' if options.verify else ''}")
    return 0


def own_dirs() -> dirs.Dirs:
    if probe_host.unsupported():
        raise EnforcerError("backups need Linux")
    if os.geteuid() == 0:
        return dirs.SYSTEM
    return dirs.user_dirs(choose_account(None, "/", os.environ).home, os.environ)
