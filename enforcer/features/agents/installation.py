"""Find the files that an agent's command needs in order to start.

- A program that lies in the project, or is reached through a symlink there, earns no grant for its own files.
"""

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
    """Return the program, its packages and its runtime, to be granted for reading.

    What the project holds needs no grant, and must not be able to earn a grant for something else.
    """
    program = os.path.abspath(command) if "/" in command else next(paths.on_search_path(command, search_path), "")
    if not program:
        return []
    real, found = paths.resolve(program), []
    if agent.is_users(program) and not agent.is_exposed(real):
        found = [program, *(_tree(target) for target in (real, *_shim_targets(real)) if agent.is_users(target))]
        runtime = running_file(real, "")  # which an installer may have written into the first line
        if paths.base(runtime) in _RUNTIMES:
            found.append(runtime)
    if running_file(real, search_path) != real:
        on_path = (next(paths.on_search_path(name, search_path), "") for name in _RUNTIMES)
        found += [path for path in on_path if path and agent.is_users(path)]
    return list(dict.fromkeys(found))


def _tree(program: str) -> str:
    """Return the directory that a program was installed with, or else the program.

    A package's dependencies lie anywhere in the outermost node_modules; Codex's own archive has a manifest.
    """
    real = paths.resolve(program)
    if _PACKAGES in real:
        return real.partition(_PACKAGES)[0] + _PACKAGES.rstrip("/")
    package = paths.parent(paths.parent(real))
    return package if os.path.isfile(f"{package}/codex-package.json") else real


def _shim_targets(program: str) -> list[str]:
    text = os.fsdecode(read_regular(program, _MAX_SHIM))
    matches = _SHIM_TARGET.findall(text) if text.startswith("#!") else []
    return list(filter(os.path.isfile, (paths.parent(program) + path if near else path for near, path in matches)))
