"""Join package checks to the proxy. Imported only by a run that has them."""

import socket
from collections.abc import Mapping

from enforcer.core.policy.verdict import Verdict
from enforcer.core.proxy.access.authorizer import Warden
from enforcer.features.gateway.hooks import Admit
from enforcer.features.packages.filter.checker_client import Referral
from enforcer.features.packages.filter.filter import Customs, Offices
from enforcer.features.packages.section.section import Packages


def open_customs(packages: Packages, examiner: int, warden: Warden) -> Admit:
    """``examiner`` is the line to the process that asks the providers. Needs a running loop."""

    def report(server: tuple[str, int], verdict: Verdict, fields: Mapping[str, object]) -> None:
        warden.report_package(*server, verdict, fields)

    referral = Referral(socket.socket(fileno=examiner))
    return Customs(packages, Offices(referral.examine, warden.ask_about_package, report, warden.allows)).admit
