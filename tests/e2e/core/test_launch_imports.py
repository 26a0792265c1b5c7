"""Start-up is a budget, and most of it goes on imports."""

HEAVY = {"argparse", "enum", "json", "re", "rich", "socket", "typing", "enforcer.core.supervisor.control.server"}
# Not the installed script: older versions of pip make it import re.
MAIN = "from enforcer.cli.main import main; main()"


def test_a_warm_launch_imports_nothing_heavy(user_box, command):
    python = f"{command}".removesuffix("enforcer") + "python"
    argv = [python, "-IX", "importtime", "-c", MAIN, "run", "--allow-domain", "example.com", "--", "true"]
    _, warm = (user_box.finish(user_box.spawn(argv)) for _ in range(2))
    imported = {line.rpartition("|")[2].strip() for line in warm.err.splitlines()}
    assert warm.status == 0 and "enforcer.core.supervisor.control.run_record" in imported
    assert not HEAVY & imported
