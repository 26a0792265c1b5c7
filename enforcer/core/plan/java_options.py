"""The options that the enforcer itself gives Java, which ignores TMPDIR and HOME."""

from enforcer.core.plan.model import Plan


def temporary_options(directory: str) -> str:
    return f"-Djava.io.tmpdir={directory} -XX:+PerfDisableSharedMem"


def own_settings(plan: Plan) -> list[str]:
    """Return the Java variables that the enforcer itself sets, as NAME=VALUE.

    These variables can load code, but with exactly these values they only move two directories.
    """
    settings = [f"JDK_JAVA_OPTIONS={temporary_options(plan.scan.temporary)}"] if plan.scan.temporary else []
    home = plan.policy.environment.fixed.get("JAVA_TOOL_OPTIONS", "")
    if home.split('"')[::2] == [" -Duser.home=", ""] and home.count('"') == 2:
        settings.append(f"JAVA_TOOL_OPTIONS={home}")
    return settings
