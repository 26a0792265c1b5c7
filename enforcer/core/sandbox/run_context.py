"""Where a run takes place: its user, workspace, directories and variables."""

import os
from collections.abc import Mapping

from enforcer.core.base import paths
from enforcer.core.base.errors import UsageError
from enforcer.core.git import repository
from enforcer.core.git.references import GitReferences
from enforcer.core.policy.context import Context
from enforcer.core.sandbox.account import Account, acting_as, choose_account
from enforcer.core.startup.digest import sha256_hex
from enforcer.core.startup.light import TYPE_CHECKING, Any, NamedTuple
from enforcer.core.state import dirs
from enforcer.core.state.cache import Cache

if TYPE_CHECKING:
    from enforcer.features.governance.loader import GovernedLoader

SANDBOX_CACHE = "SANDBOX_CACHE"
HOMELESS_CACHE = "/tmp/.cache"  # for a user with no home to speak of


class RunContext(NamedTuple):
    account: Account
    cwd: str
    environment: dict[str, str]  # as the command would get it with no [env] block
    context: Context
    places: dirs.Dirs  # of whoever runs the enforcer
    cache: Cache
    loader: "GovernedLoader | None" = None

    @property
    def start(self) -> str:
        """The command's working directory."""
        return self.cwd if paths.within(self.cwd, self.context.variables["REPO"]) else self.context.workspace


def build_context(workspace: str | None, user: str | None, environment: Mapping[str, str]) -> RunContext:
    try:
        cwd = os.getcwd()
    except OSError as error:
        raise UsageError(f"the current directory cannot be used: {error.strerror}") from None
    root = paths.resolve(os.path.join(cwd, workspace or ""))
    if not os.path.isdir(root):
        raise UsageError(f"--workspace: {workspace} is not a directory")
    account = choose_account(user, root, environment)
    inherited = dict(environment)
    if account.borrowed:
        inherited = {name: value for name, value in inherited.items() if not name.startswith(("XDG_", "SUDO_", "MAIL"))}
        inherited |= {"HOME": account.home, "USER": account.name, "LOGNAME": account.name}
    repo = repository.enclosing(root, paths.resolve(account.home))
    variables = inherited | {
        "HOME": account.home,
        "WORKSPACE": root,
        "CWD": cwd,
        "REPO": repo.root if repo else root,
        "REPO_GIT_DIR": repo.common_dir if repo else paths.child(root, ".git"),
        SANDBOX_CACHE: _sandbox_cache(account, inherited, repo.root if repo else root),
    }
    own = dirs.SYSTEM if os.geteuid() == 0 else dirs.user_dirs(account.home, environment)
    git = GitReferences(account.home, inherited, repo)
    lists = {"<git-includes>": git.user_includes, "<git-trusted>": git.trusted}
    lists["<cargo-config>"] = lambda: _cargo_config(account.home)
    run_context = RunContext(
        account, cwd, inherited, Context(variables, _Resolver().resolve, lists, _is_kept), own, Cache(own.cache)
    )
    return governed(run_context, dirs.MANDATE) if _may_exist(dirs.MANDATE) else run_context


def governed(run_context: RunContext, mandate: str = "") -> RunContext:
    """The site with a Governor. One that has a mandate has it already."""
    from enforcer.features.governance.loader import GovernedLoader

    loader = run_context.loader or GovernedLoader(
        mandate, run_context.account.uid, run_context.environment, run_context.places.config
    )
    return run_context._replace(loader=loader, context=run_context.context._replace(govern=loader))


def _may_exist(path: str) -> bool:
    """One that is out of reach counts, and so stops the run."""
    try:
        os.lstat(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def _cargo_config(home: str) -> list[str]:
    if not (found := [path for end in ("", ".toml") if os.path.exists(path := f"{home}/.cargo/config{end}")]):
        return []
    from enforcer.features.toolchains.known.cargo_config import is_shareable

    return list(filter(is_shareable, found))


def _is_kept(secret: Any) -> bool:
    from enforcer.features.secrets.sources.read import is_set

    return is_set(secret)


def _sandbox_cache(account: Account, environment: Mapping[str, str], project: str) -> str:
    """One per project, so that neither unconfined tools nor another project's agent ever read it."""
    directory = dirs.user_dirs(account.home, environment).cache + "-sandbox"
    existing = next(above for above in paths.lineage(directory) if os.path.exists(above))
    with acting_as(account):
        if not os.access(existing, os.W_OK, effective_ids=True):
            return HOMELESS_CACHE
    return f"{directory}/{paths.base(project)[:40]}-{sha256_hex(os.fsencode(project))[:12]}"


class _Resolver:
    """A policy's paths share most of their directories, so each is resolved once."""

    def __init__(self) -> None:
        self._known = {"": ""}

    def resolve(self, path: str) -> str:
        unknown = []
        while path not in self._known:
            path, _, name = path.rpartition("/")
            unknown.append(name)
        for name in reversed(unknown):
            here = paths.child(self._known[path] or "/", name)
            path = f"{path}/{name}"
            plain = name not in ("", ".", "..") and paths.link_target(here) is None
            self._known[path] = here if plain else paths.resolve(here)
        return self._known[path]
