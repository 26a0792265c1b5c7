"""Bring a policy under a mandate. Pure, and imported only where there is a mandate.

What can be intersected is (grants, limits, ports). Ordered rules cannot be, so the judges give a second verdict.
"""
