"""Failures that reach the user as one message and an exit status."""


class EnforcerError(Exception):
    """The enforcer itself failed. The message says what happened, where, and what to do."""

    status = 125


class PolicyError(EnforcerError):
    """A policy or a flag cannot be used."""


class RefusedError(EnforcerError):
    """The command is refused, or this host cannot enforce a rule."""

    status = 126


class NotFoundError(EnforcerError):
    """The command does not exist."""

    status = 127


class TimeLimitError(EnforcerError):
    """The run took longer than its policy allows. The status is timeout(1)'s."""

    status = 124


class TamperError(EnforcerError):
    """The tripwire found that a protected file had changed."""

    status = 123


class UsageError(EnforcerError):
    """The command line makes no sense."""

    status = 2
