"""``[threat_feeds]``: deny, or log, the hosts that block lists name.

The supervisor schedules refreshes, a confined helper process downloads and indexes the lists, and the proxy looks hosts
up. Guards against connections to listed hosts, and keeps a run from editing its own lists.
"""
