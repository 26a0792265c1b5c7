"""``enforcer why``: explain the verdict on an action, or a session's latest denials."""
