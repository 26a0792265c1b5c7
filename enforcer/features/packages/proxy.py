"""Join package checks to the proxy. Imported only by a run that has them."""

import socket
from collections.abc import Mapping

from enforcer.core.policy.verdict import Verdict
from enforcer.core.proxy.access.authorizer import Authorizer
from enforcer.features.gateway.hooks import Admit
from enforcer.features.packages.filter.checker_client import CheckerClient
from enforcer.features.packages.filter.filter import FilterCallbacks, PackageFilter
from enforcer.features.packages.section.section import Packages


def open_customs(packages: Packages, checker: int, authorizer: Authorizer) -> Admit:
    """``checker`` is the line to the process that asks the providers. Needs a running loop."""

    def report(server: tuple[str, int], verdict: Verdict, fields: Mapping[str, object]) -> None:
        authorizer.report_package(*server, verdict, fields)

    checker_client = CheckerClient(socket.socket(fileno=checker))
    return PackageFilter(
        packages, FilterCallbacks(checker_client.examine, authorizer.ask_about_package, report, authorizer.allows)
    ).admit
