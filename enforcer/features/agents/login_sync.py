"""Lend a login to a project's directory.

Tokens are opaque, so nothing tells a renewal from another account's login. By default, therefore, nothing leaves the
directory, and the loan lacks the refresh token: it works only once, and a run that used it would log the user out.

While a project is *sharing*, the loan is whole and the two are kept in step. A run can change the user's own login only
by renewing its tokens. If there is none, one made inside is kept in the agent state, for every project.
"""

import os
from collections.abc import Iterable

from enforcer.core.base import paths
from enforcer.core.startup.digest import sha256_hex
from enforcer.features.agents import settings_files
from enforcer.features.agents.agent import Agent
from enforcer.features.agents.login import Fields, Login, address
from enforcer.features.agents.safe_dir import SafeDir
from enforcer.features.agents.state import LOGINS, AgentState

_SHARING = "sharing"


class LoginSync:
    """Keeps a project's copy of an agent's login in step with the user's.

    Call the methods that change something with the user's rights, and under ``AgentState.lock``.
    """

    def __init__(self, agent: Agent, agent_state: AgentState) -> None:
        self._agent = agent
        self._agent_state = agent_state
        self._directory = SafeDir(agent.directory)
        self._watched: list[str] = []

    def exists(self) -> bool:
        return any(self._original(login)[0] or login.extract(self._directory.document) for login in self._logins())

    def stamps(self) -> list[tuple[int, int] | None]:
        """Return stamps of the login's files, which change when there may be something to reconcile."""
        return [_stamp(path) for path in self._watched]

    def begin(self, sharing: bool, alone: bool) -> None:
        """Lend the login at the start of a run.

        Runs of one project have one directory, so the project goes on sharing until the last of them ends.
        """
        if alone and self._is_sharing():  # a run was killed, perhaps just after a renewal
            self.reconcile(running=False)
            self.sync_back()
        if sharing:
            self._agent_state.update(self._agent_state.project, _SHARING, True)
        self.reconcile(running=False)

    def will_expire(self) -> bool:
        """Whether a login was lent without its refresh token."""
        return any(login.is_withheld(login.extract(self._directory.document)) for login in self._logins())

    def reconcile(self, running: bool) -> None:
        """Bring the project's logins and the originals into step.

        ``running`` is false before the command starts, when a missing file is not a logout.
        """
        logins = self._logins()
        names = {login.files[0] for login in logins}
        self._watched = [
            path for name in names for path in (f"{self._directory.path}/{name}", self._agent.own_path(name))
        ]
        self._watched.append(self._agent_state.path_of(LOGINS))
        for login in logins:
            self._reconcile(login, running)

    def sync_back(self) -> None:
        """Remove the lent logins and stop sharing, once no run needs them, so that no copy of a token stays."""
        for login in self._logins():
            if (mine := login.extract(self._directory.document)) and _digest(login, mine) == self._lent(login):
                self._replace(login, mine, {})
        self._agent_state.update(self._agent_state.project, _SHARING, False)

    def _is_sharing(self) -> bool:
        return self._agent_state.load(self._agent_state.project).get(_SHARING) is True

    def _logins(self) -> list[Login]:
        return self._agent.logins(list(settings_files.table(self._agent_state.load(LOGINS), "logins")))

    def _reconcile(self, login: Login, running: bool) -> None:
        original, is_users = self._original(login)
        if not (sharing := self._is_sharing()):
            original = login.withhold(original)
        mine, lent = login.extract(self._directory.document), self._lent(login)
        ours, theirs = _digest(login, mine), _digest(login, original)
        if ours == theirs:
            self._note(login, ours)
        elif not mine and lent == theirs and running:  # a logout, unless the file is half written
            if sharing and not is_users and not os.path.lexists(f"{self._directory.path}/{login.files[0]}"):
                self._keep(login, {})
        elif not mine or ours == lent or login.is_withheld(mine):
            self._replace(login, mine, original)
        elif sharing and not is_users and (not original or theirs == lent):
            self._keep(login, mine)
        elif sharing and lent and login.renews(original, mine):
            if theirs == lent:
                self._renew(login, mine)
            else:  # both were renewed, and only one can have counted
                self._replace(login, mine, original)
        else:  # a login made inside, which stays this project's
            self._note(login, "")

    def _original(self, login: Login) -> tuple[Fields, bool]:
        """Return the login to lend, and whether it is the user's own rather than one that the enforcer keeps."""
        if fields := login.extract(self._agent.own_settings):
            return fields, True
        return settings_files.table(self._agent_state.load(LOGINS), "logins", login.name), False

    def _lent(self, login: Login) -> str:
        """Return the digest of the login that was last lent to the project."""
        return settings_files.text(self._agent_state.load(self._agent_state.project), f"login {login.name}")

    def _note(self, login: Login, digest: str) -> None:
        if digest != self._lent(login):
            self._agent_state.update(self._agent_state.project, f"login {login.name}", digest)

    def _keep(self, login: Login, fields: Fields) -> None:
        kept = settings_files.table(self._agent_state.load(LOGINS), "logins") | {login.name: fields}
        self._agent_state.update(LOGINS, "logins", {name: stored for name, stored in kept.items() if stored})
        self._note(login, _digest(login, fields))

    def _replace(self, login: Login, old: Fields, new: Fields) -> None:
        for file in reversed(login.files):
            _edit(self._directory, file, file, old, new)
        self._note(login, _digest(login, new))

    def _renew(self, login: Login, fields: Fields) -> None:
        path = paths.resolve(self._agent.own_path(file := login.files[0]))
        _edit(SafeDir(paths.parent(path)), paths.base(path), file, (), login.tokens(fields))
        self._note(login, _digest(login, fields))


def _edit(directory: SafeDir, name: str, file: str, old: Iterable[str], new: Fields) -> None:
    before, document = directory.document(name), directory.document(name)
    for where, keys in map(address, old):
        if where == file:
            settings_files.remove(document, keys)
    for field, value in new.items():
        if address(field)[0] == file:
            settings_files.put(document, address(field)[1], value)
    if not any(document.values()):
        directory.remove(name)
    elif document != before:
        directory.save(name, document)


def _digest(login: Login, fields: Fields) -> str:
    secrets = [fields.get(field) for field in login.secrets]
    return sha256_hex(ascii(secrets).encode()) if fields else ""


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
