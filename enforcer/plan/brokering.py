"""Which calls go to the supervisor and the broker, because the kernel alone cannot judge them on this host."""

from typing import NamedTuple

from enforcer import paths
from enforcer.plan.host import ABI_SCOPES, ABI_UNIX_SOCKETS, LANDLOCK, SECCOMP_NOTIFY, USERNS, Host
from enforcer.plan.survey import Survey
from enforcer.policy.files import EXACT, HIDE, PROTECT, STATIC, WRITE
from enforcer.policy.model import Policy

# Upper-case names are trapped or denied only with certain arguments; the filter knows which.
_WRITES = (
    "OPEN_TO_WRITE creat mkdir mkdirat mknod mknodat symlink symlinkat link linkat rename renameat renameat2 truncate"
)
_EVERYTHING = (
    "OPEN unlink unlinkat rmdir chmod fchmod fchmodat fchmodat2 chown lchown fchown fchownat utime utimes futimesat "
    "utimensat setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"
)
_METADATA = "stat lstat newfstatat statx access faccessat faccessat2 readlink readlinkat"
_SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo F_SETOWN"
# The broker cannot take on a Landlock domain that the caller adds, so a sandbox inside must know that it has none.
_UNSERVED = "openat2 landlock_create_ruleset landlock_add_rule landlock_restrict_self"


class Brokering(NamedTuple):
    wanted: bool = False  # the file rules need the broker, whether or not the host can have one
    writes: bool = False  # opening to write, and making, moving or linking a name
    everything: bool = False  # also every other open, and removing a name or changing a file's attributes
    metadata: bool = False  # also stat, access and readlink
    exact: bool = False  # grants are not widened
    sockets: bool = False  # connect and bind
    abstract: bool = False  # of which abstract addresses need judging too
    no_datagrams: bool = False  # Unix datagram sockets cannot be made: sendmsg would reach the host's
    network: bool = False  # egress is pinned by the broker, for want of a network namespace
    group_signals: bool = False  # kill(0, ...)
    signals: bool = False  # every signal
    shared_pids: bool = False  # there is no pid namespace

    @property
    def runs(self) -> bool:
        return self.writes or self.sockets

    @property
    def masks_again(self) -> bool:
        return self.writes and not self.everything

    def traps(self) -> list[str]:
        return _chosen(
            (True, "execve execveat"),
            (self.writes, _WRITES),
            (self.everything, _EVERYTHING),
            (self.metadata, _METADATA),
            (self.sockets, "connect bind"),
            (self.network, "listen UDP_SOCKET"),
            (self.group_signals, "KILL_GROUP"),
            (self.signals, _SIGNALS),
            (self.shared_pids, "PRLIMIT_OTHER"),
        )

    def denials(self) -> list[str]:
        """Other ways of doing what is trapped."""
        return _chosen(
            (self.writes, _UNSERVED),
            (self.everything, "setxattrat removexattrat"),
            (self.no_datagrams, "UNIX_DATAGRAMS"),
            (self.network, "MSG_FASTOPEN IP_RECVERR"),
            (self.signals, "pidfd_send_signal F_SETOWN_EX"),
            (self.shared_pids, "PR_SET_DUMPABLE"),
        )


def _chosen(*groups: tuple[bool, str]) -> list[str]:
    return [name for wanted, names in groups if wanted for name in names.split()]


def plan_brokering(policy: Policy, host: Host, survey: Survey) -> Brokering:
    files, abi, namespaces = policy.files, host.landlock_abi, host.has(USERNS)
    reaches = _reaches_a_writable_tree(policy, survey)
    everything = files.mode != STATIC and (
        files.mode == EXACT
        or files.hide_metadata
        or not namespaces
        or (files.confined and not host.has(LANDLOCK))
        or (policy.require_race_free and reaches)  # masking again is a repair, which a reader can outrun
    )
    wanted = everything or (files.mode != STATIC and reaches)
    if not host.has(SECCOMP_NOTIFY):
        return Brokering(wanted)
    pinned = policy.network is not None and (policy.network.kernel_pin or policy.network.block)
    return Brokering(
        wanted=wanted,
        writes=wanted,
        everything=everything,
        metadata=everything and files.hide_metadata,
        exact=everything,
        sockets=abi < ABI_UNIX_SOCKETS or (pinned and not namespaces),
        abstract=abi < ABI_SCOPES and not (pinned and namespaces),
        no_datagrams=abi < ABI_UNIX_SOCKETS and (not namespaces or policy.require_race_free),
        network=pinned and not namespaces,
        group_signals=abi < ABI_SCOPES and namespaces,
        signals=abi < ABI_SCOPES and not namespaces,
        shared_pids=not namespaces,
    )


def _reaches_a_writable_tree(policy: Policy, survey: Survey) -> bool:
    files = policy.files
    trees = {grant.path for grant in survey.grants if WRITE in grant.access} if files.confined else {"/"}
    trees.update(["/tmp"] * files.private_tmp)
    above = {each for tree in trees for each in paths.lineage(tree)}
    limits = (pattern for key in (HIDE, PROTECT) for pattern in files.patterns[key] if not pattern.exception)
    return any(pattern.prefix in above or paths.nearest(pattern.prefix, trees) for pattern in limits)
