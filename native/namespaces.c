/*
 * `enforcer-broker --user-namespace-1` makes a user namespace, writes one byte, and waits for the end of its input.
 * Meanwhile the enforcer opens the namespace through /proc. The number is the version of this protocol.
 *
 * It is for a root-owned copy, to which an AppArmor profile grants what the enforcer's Python is refused. It reads no
 * file and starts no program, so nothing else runs under that profile.
 */
#include "broker.h"

#include <sched.h>

/* Return 0, or an errno. */
int hold_user_namespace(void)
{
	char byte = 0;

	/* Without the profile, Ubuntu allows the first call and withholds the capability that the second needs. */
	if (unshare(CLONE_NEWUSER) || unshare(CLONE_NEWUTS))
		return errno;
	return write(STDOUT_FILENO, &byte, 1) < 0 || read(STDIN_FILENO, &byte, 1) < 0 ? errno : 0;
}
