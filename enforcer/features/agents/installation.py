"""From an agent's command to the files that it needs in order to start."""

import os
import re

from enforcer.core.base import paths
from enforcer.core.base.safe_fs import read_regular
from enforcer.core.sandbox.scan.interpreters import running_file
from enforcer.features.agents.agent import Agent

_PACKAGES = "/node_modules/"
_RUNTIMES = ("node", "nodejs", "bun")
_MAX_SHIM = 1 << 16
# As pnpm and Claude Code's local installer write them.
_SHIM_TARGET = re.compile(r'"(\$basedir)?(?=[^"$\n]*+")(/[^"$\n]*/node_modules/[^"$\n]+)"')


def installed_files(agent: Agent, command: str, search_path: str) -> list[str]:
    """What the project holds needs no grant, and must not be able to earn one for something else."""
    program = os.path.abspath(command) if "/" in command else next(paths.on_search_path(command, search_path), "")
    if not program:
        return []
    real, found = paths.resolve(program), []
    if agent.is_users(program) and not agent.is_exposed(real):
        found = [program, *(_tree(each) for each in (real, *_shim_targets(real)) if agent.is_users(each))]
        runtime = running_file(real, "")  # which an installer may have written into the first line
        found += [runtime] * (paths.base(runtime) in _RUNTIMES)
    if running_file(real, search_path) != real:
        on_path = (next(paths.on_search_path(name, search_path), "") for name in _RUNTIMES)
        found += [path for path in on_path if path and agent.is_users(path)]
    return list(dict.fromkeys(found))


def _tree(program: str) -> str:
    """A package's dependencies lie anywhere in the outermost node_modules; Codex's own archive has a manifest."""
    real = paths.resolve(program)
    if _PACKAGES in real:
        return real.partition(_PACKAGES)[0] + _PACKAGES.rstrip("/")
    package = paths.parent(paths.parent(real))
    return package if os.path.isfile(f"{package}/codex-package.json") else real


def _shim_targets(program: str) -> list[str]:
    text = os.fsdecode(read_regular(program, _MAX_SHIM))
    matches = _SHIM_TARGET.findall(text) if text.startswith("#!") else []
    return list(filter(os.path.isfile, (paths.parent(program) * bool(near) + path for near, path in matches)))
