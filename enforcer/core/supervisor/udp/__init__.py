"""UDP for a sandbox that shares the host's network: between the run's own processes, and to the proxy's DNS.

Invariant: the sandbox never holds a real UDP socket. Each is one end of a Unix socket pair, which leads to the
supervisor whatever address a call gives. So no datagram can leave the run or enter it, and a thread that races a
trapped call gains nothing. The traps only supply the addresses that such a pair lacks.
"""
