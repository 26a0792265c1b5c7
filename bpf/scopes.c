/* What a run may reach beyond its own cgroup: no process, and only the Unix sockets that are listed. */
#include "evaluate.h"

#define CLONE_INTO_CGROUP 0x200000000ULL
#define ABSTRACT_NAME_OFFSET 3 /* after sun_family and the NUL */

INLINE bool is_own_cgroup(u64 cgroup)
{
	return peek64(peek64(cgroup + OFF(cgroup, kn)) + OFF(kernfs_node, id)) == bpf_get_current_cgroup_id();
}

/* A host's socket is known by the path at which it was bound, whichever name led to it. */
INLINE int check_socket_file(struct job *job, u32 operation, u64 path)
{
	u32 place, cause = CAUSE_OUTSIDE;

	prepend_path(job, peek64(path + OFF(path, mnt)), peek64(path + OFF(path, dentry)), job->run->host_mount);
	place = job->scratch->walk.place;
	if (place == INSIDE || place == OUTSIDE) { /* a service may have a mount namespace of its own */
		if (match_text(job, false) & ACCESS_CONNECT)
			return 0;
		cause = CAUSE_RULE;
	}
	report_denial(job, operation, cause, ACCESS_CONNECT);
	return -EACCES;
}

INLINE int deny_abstract_socket(struct job *job, u32 operation, u64 address)
{
	prepend_bytes(job->scratch, address + OFF(unix_address, name) + ABSTRACT_NAME_OFFSET,
		      peek32(address + OFF(unix_address, len)) - ABSTRACT_NAME_OFFSET);
	prepend_byte(job->scratch, '@');
	report_denial(job, operation, CAUSE_ABSTRACT_SOCKET, ACCESS_CONNECT);
	return -EPERM;
}

INLINE int check_peer(struct run *run, u32 operation, u64 peer)
{
	u64 path = peer + OFF(unix_sock, path), address;
	struct job job;

	if (is_own_cgroup(peek64(peer + OFF(sock, sk_cgrp_data) + OFF(sock_cgroup_data, cgroup))))
		return 0;
	address = peek64(peer + OFF(unix_sock, addr));
	if (!address) /* the other end of an inherited pair */
		return 0;
	if (!claim(&job, run))
		return -ENOMEM;
	clear_text(job.scratch);
	if (peek64(path + OFF(path, dentry)))
		return release(&job, check_socket_file(&job, operation, path));
	return release(&job, deny_abstract_socket(&job, operation, address));
}

LSM_HOOK(unix_stream_connect)
{
	struct run *run = current_run_with(RUN_CONFINED);

	return run ? check_peer(run, OP_CONNECT, args[1]) : 0;
}

LSM_HOOK(unix_may_send)
{
	struct run *run = current_run_with(RUN_CONFINED);

	return run ? check_peer(run, OP_SEND, peek64(args[1] + OFF(socket, sk))) : 0;
}

LSM_HOOK(task_kill)
{
	struct run *run = current_run_with(RUN_CONFINED);
	u64 target = args[0];
	struct job job;

	if (!run || is_own_cgroup(peek64(peek64(target + OFF(task_struct, cgroups)) + OFF(css_set, dfl_cgrp))))
		return 0;
	/* Signal 0 only asks whether the process exists. */
	if (!(u32)args[2] || !claim(&job, run))
		return -EPERM;
	clear_text(job.scratch);
	job.scratch->event.number = args[2];
	job.scratch->event.detail = process_id(run, target);
	report(&job, EVENT_SIGNAL, 0, 0);
	return release(&job, -EPERM);
}

/* The syscall filter refuses these two as well. They are here so that the cgroup holds by itself. */
LSM_HOOK(task_alloc)
{
	return (args[1] & CLONE_INTO_CGROUP) && current_run_with(RUN_CONFINED) ? -EPERM : 0;
}

LSM_HOOK(bpf)
{
	return current_run_with(RUN_CONFINED) ? -EPERM : 0;
}
