"""A redirect's target needs no listing, but is never a metadata address. Resolving and dialling are stubbed."""

import asyncio

import pytest

from enforcer.core.base.token_bucket import TokenBucket
from enforcer.core.policy.network.redirects import DialTarget
from enforcer.core.policy.network.section import Network
from enforcer.core.proxy.bridges import Bridges
from enforcer.core.proxy.upstream import lookups, tcp
from enforcer.core.proxy.upstream.connector import Connector, DialOptions


def test_a_target_may_be_private_but_never_metadata(monkeypatch):
    def dialled(*resolved):
        monkeypatch.setattr(lookups, "resolve", lambda *_: asyncio.sleep(0, resolved))
        monkeypatch.setattr(tcp, "connect", lambda addresses, _: asyncio.sleep(0, addresses))
        return asyncio.run(Connector(Network()).open(DialTarget("gate.example", 443), DialOptions(Bridges()))).socket

    assert dialled("169.254.169.254", "10.0.0.1") == ["10.0.0.1"]
    with pytest.raises(PermissionError):
        dialled("::ffff:169.254.169.254", "fe80::1%lo")


def test_an_allowance_refills_up_to_its_burst():
    now = 0
    allowance = TokenBucket(2, 5, lambda: now)
    granted = []
    for step in (0, 1, 3600):
        now += step
        granted.append(sum(allowance.take() for _ in range(100)))
    assert granted == [5, 2, 5]
