"""``--session``: take the policy from an earlier session."""

import argparse

from enforcer.api.load import Loaded, completed, under_signing
from enforcer.api.sessions import store as sessions_store
from enforcer.api.sessions.restore import restore
from enforcer.console.options import selection
from enforcer.core.base.errors import UsageError
from enforcer.core.policy.model import Policy


def load_session(options: argparse.Namespace, command: str = "", launching: bool = False) -> tuple[Loaded, str]:
    """Its policy, and its whole id."""
    flags = selection(options, "").flags
    if options.policy is not None or options.profile or options.workspace or options.user or flags.keys() - {"env"}:
        raise UsageError(
            "--session uses that session's policy, workspace and user; of the options that change them, it takes "
            "only --env"
        )
    session = sessions_store.find(options.session)
    restored = restore(session, flags, lambda run_context: under_signing(run_context, options))
    loaded = Loaded(restored.policy, restored.run_context, options.quiet)
    if loaded.policy.governance and loaded.policy.governance.signing == "enforce":  # its profiles are as shipped again
        loaded = completed(loaded, command, launching)
    elif (network := loaded.policy.network) and network.packages and not _knows_registries(loaded.policy):
        from enforcer.features.packages.registries import with_registries

        loaded = loaded._replace(policy=with_registries(loaded.policy, loaded.run_context, {}, launching))
    if session.live and (network := loaded.policy.network) and network.published_ports:
        loaded.notify(["no port is published: they stay with the session's run that is still going"])
        loaded = loaded._replace(policy=loaded.policy._replace(network=network._replace(published_ports=())))
    if restored.missing:
        names = ", ".join(restored.missing)
        loaded.notify([f"unset, as a session stores no value that may be secret (--env NAME=VALUE sets one): {names}"])
    return loaded, session.id


def _knows_registries(policy: Policy) -> bool:
    """Not if the checks were turned on after the session began."""
    from enforcer.features.packages.section.section import FOUND

    return any(source.name == FOUND and source.data["packages"]["registries"] for source in policy.sources)
