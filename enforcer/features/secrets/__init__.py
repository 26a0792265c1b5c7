"""Read secrets from where they are kept, hide those sources, and deliver values as ``[[secret]]`` says.

Runs in the supervisor, in children of it that ask a source, and in ``enforcer secret``, whose ``fetch`` runs inside the
sandbox. Guards each value and its source from every program that the policy does not give it to.
"""
