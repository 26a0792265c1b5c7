from tests.e2e.conftest import pytest_configure  # noqa: F401  (the markers of the tests that are borrowed)

# Podman needs cgroup v2 alone. Name the file to run it, in a guest; its docstring has the command.
collect_ignore = ["test_podman.py"]
