"""Exec policies written as data."""

import json


def allow(rule_id, **conditions):
    return {"id": rule_id, "action": "allow", **conditions}


def deny(rule_id, **conditions):
    return {"id": rule_id, "action": "deny", **conditions}


def exec_policy(*rules, default="allow"):
    """The text of a policy with these rules, over the default profile's file view."""
    tables = ("[[rule]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in rule.items()) for rule in rules)
    return f'[meta]\nextends = "balanced"\ndefault_action = "{default}"\n' + "".join(tables)


def denying_rules(result):
    return [event["rule_id"] for event in result.denied("execve")]
