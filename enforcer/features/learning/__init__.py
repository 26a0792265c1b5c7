"""Record what a run does, write a policy from the record, and replay the record against a draft.

Recording runs in the supervisor and the broker, and the rest in the CLI. ``--learn`` and ``--audit-only`` relax the
user's policy, never the mandate. The generator guards against a hostile log widening the policy that it writes.
"""
