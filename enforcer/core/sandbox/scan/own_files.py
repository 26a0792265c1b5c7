"""The enforcer's own files. Imports are lazy, so its code is as sensitive during a run as its logs are."""

import os
import site as python_site
import sys
from collections.abc import Iterable

from enforcer.core.base import paths
from enforcer.core.base.errors import RefusedError
from enforcer.core.policy.model import Policy
from enforcer.core.sandbox.run_context import Site
from enforcer.core.startup.light import NamedTuple
from enforcer.core.state import dirs as places

# What decides the code that any program loads. Only uid 0 could change it.
_LOADER_TREES = ("/etc", "/usr", "/lib", "/lib64")
_RUNTIME = "/run/enforcer"  # root's locks and pins


class OwnFiles(NamedTuple):
    hidden: list[str]
    protected: list[str]
    reserved: list[str]  # folders among them that the sandbox must not be the one to create


def trust_folder(place: places.Places) -> str:
    """For the runs' certificate bundles: beside the state, which the sandbox cannot see. It holds nothing secret."""
    return place.state + "-trust"


def guide_folder(place: places.Places) -> str:
    return place.state + "-guides"


def own_files(policy: Policy, site: Site, logs: Iterable[str]) -> OwnFiles:
    home = site.account.home
    # Another run may have other XDG variables, or be root's.
    users = {places.user_places(home, site.environment), places.user_places(home, {})}
    everyone = {site.places, places.SYSTEM, *users}
    imports = [os.path.abspath(entry) for entry in sys.path]
    code = [sys.executable, sys.prefix, sys.base_prefix, os.path.abspath(sys.argv[0]), places.PACKAGE]
    code += [places.shipped("policies"), places.shipped("netfilter"), places.shipped("bpf")]
    checkout = paths.parent(places.PACKAGE)
    for entry in imports:
        if paths.within(site.context.workspace, paths.resolve(entry)):
            raise RefusedError(_on_import_path(entry, editable=entry == checkout))
    user_site = [python_site.USER_SITE] if python_site.ENABLE_USER_SITE and python_site.USER_SITE else []
    code += [*imports, *user_site, *(_LOADER_TREES if site.account.uid == 0 else ())]
    shared = [folder for each in everyone for folder in (each.config, trust_folder(each), guide_folder(each))]
    files = [source.path for source in policy.sources if source.path and source.rank]
    signatures = [each for path in files for each in (f"{path}.sig", f"{paths.parent(path)}/.staging")]
    stores = [store for each in everyone for store in places.chosen_stores(each.state)]
    return OwnFiles(
        hidden=[*(folder for each in everyone for folder in (each.state, each.cache)), *stores, _RUNTIME],
        protected=[*code, *shared, *(s.path for s in policy.sources if s.path), *signatures, *logs],
        reserved=[
            *(folder for each in users for folder in each),
            *map(trust_folder, everyone),
            *map(guide_folder, everyone),
            *user_site,
        ],
    )


def _on_import_path(entry: str, editable: bool) -> str:
    remedy = "start the enforcer without it in PYTHONPATH, and give the command its own with --env PYTHONPATH=..."
    if editable:
        remedy = "run an enforcer that is installed outside the workspace"
    return f"the enforcer imports from {entry}, which holds the workspace, so the sandbox could rewrite it; {remedy}"
