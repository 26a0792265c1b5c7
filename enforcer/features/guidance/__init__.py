"""Explain the sandbox to the agent inside it: a guide to the policy, and a reason for each denial.

Runs in the supervisor, in short-lived children of it, and in ``enforcer guide``. Makes no verdict, but guards the
supervisor when it writes to a descriptor that the sandbox chose.
"""
