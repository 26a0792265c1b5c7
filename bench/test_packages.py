"""What checking adds to a large install, once the providers' answers are cached."""

import json

import pytest

from tests.harness.packages import *  # noqa: F403
from tests.harness.packages import checking, configure

COUNT = 500


@pytest.mark.timeout(900)
def test_a_warm_check_of_500_packages(user_box, registry, providers, compare):
    configure(user_box, registry)
    names = [f"package-{number}" for number in range(COUNT)]
    for name in names:
        registry.npm(name, script=False)
    user_box.write("package.json", json.dumps({"dependencies": dict.fromkeys(names, "1")}))
    script = "rm -rf node_modules cache; npm install --cache cache --no-package-lock --silent"
    trusting = "export NODE_EXTRA_CA_CERTS=${NODE_EXTRA_CA_CERTS:-/etc/ssl/certs/ca-certificates.crt}; "

    def installs(enabled):
        policy = checking("[packages.providers.local]", top=f"enabled = {str(enabled).lower()}", profiles=["node"])

        def install():
            result = user_box.sh(trusting + script, policy=policy)
            assert result.status == 0 and len(result.of("package")) == COUNT * enabled, result

        return install

    compare("npm install of 500 packages, checked / not", installs(True), installs(False), rounds=5, at_most=1.3)
    assert len(providers.asked) == COUNT
