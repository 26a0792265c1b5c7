import os

import pytest

from enforcer.core.policy.context import Context
from enforcer.features.secrets.references import parse_reference
from enforcer.features.secrets.sources.provenance import Provenance, SecretError
from enforcer.features.secrets.sources.read import resolve


@pytest.fixture
def read(tmp_path, monkeypatch):
    """A function from a reference to its value, or to its error's text. It starts from a cleared environment."""
    for name in list(os.environ):
        monkeypatch.delenv(name)
    variables = {"HOME": str(tmp_path), "WORKSPACE": f"{tmp_path}/project", "PATH": "/usr/bin:/bin"}

    def read(text, **more):
        with monkeypatch.context() as patch:
            for name, value in (variables | more).items():
                patch.setenv(name, str(value))
            origin = Provenance(os.geteuid(), (variables["WORKSPACE"],))
            try:
                return resolve.__wrapped__(parse_reference(text, Context(variables, str)), origin)
            except SecretError as error:
                return str(error)

    return read
