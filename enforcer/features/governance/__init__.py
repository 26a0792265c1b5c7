"""The machine's mandate, signed policies and ``--watch-policy``.

It runs in every process that loads a policy, and in the supervisor when a policy is replaced. It guards what an
administrator has set: a run gets no more than the mandate allows, and under enforced signing no more than a signed
policy does.
"""
