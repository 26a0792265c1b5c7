"""Run a command as on a host that has no IPv6: such sockets fail in it and in its descendants, and nowhere else.

Usage, as root: python without_ipv6.py UID COMMAND...
"""

import errno
import os
import socket
import sys

import pyseccomp

if __name__ == "__main__":
    uid, *command = sys.argv[1:]
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    rules.add_rule(pyseccomp.ERRNO(errno.EAFNOSUPPORT), "socket", pyseccomp.Arg(0, pyseccomp.EQ, socket.AF_INET6))
    rules.load()
    os.setgroups([])
    os.setgid(int(uid))
    os.setuid(int(uid))
    os.execvp(command[0], command)
