/*
 * Check that an exec is the one that the gate evaluated, and report what really runs.
 *
 * The gate reads memory that another thread can change. The kernel's own copy of argv can be read only once the
 * new address space is in place, when it is too late to fail the call, so a mismatch kills the process.
 */
#include "scratch.h"

#define SIGKILL 9
#define MAX_ARGV_BYTES (1 << 23) /* the most that bpf_loop takes, and more than exec does */
#define PATH_MAX 4096

struct thread_key {
	u64 cgroup;
	u64 thread;
};

struct evaluated_exec {
	struct file_id file;
	struct file_id image; /* the last interpreter of a script, else the file again */
	u64 fingerprint; /* argv, as one number, modulo the run's prime */
	u64 length;
};
_Static_assert(sizeof(struct evaluated_exec) == EVALUATED_EXEC_SIZE, "layout.py disagrees");

struct argv_job {
	struct job job;
	u64 binprm;
};

INLINE bool is_about_to_run(u64 binprm, struct file_id *id)
{
	u64 path = peek64(binprm + OFF(linux_binprm, file)) + OFF(file, f_path);

	return is_file(peek64(path + OFF(path, mnt)), peek64(path + OFF(path, dentry)), id);
}

/* A record serves once. It moves to the task's address, because a thread that execs takes its leader's id. */
LSM_HOOK(bprm_creds_for_exec)
{
	struct run *run = current_run_with(RUN_VERIFY_EXEC);
	struct evaluated_exec *found, evaluated;
	struct thread_key key;
	u64 task;

	if (!run)
		return 0;
	task = bpf_get_current_task();
	bpf_map_delete_elem(MAP(STARTING), &task);
	key.cgroup = bpf_get_current_cgroup_id();
	key.thread = thread_id(run, task);
	found = find(MAP(EVALUATED), &key);
	if (!found)
		return 0;
	evaluated = *found;
	bpf_map_delete_elem(MAP(EVALUATED), &key);
	if (is_about_to_run(args[0], &evaluated.file))
		bpf_map_update_elem(MAP(STARTING), &task, &evaluated, BPF_ANY);
	return 0;
}

/* The strings of argv begin at binprm->p. Those of the environment follow, up to binprm->exec. */
LOOP_BODY(measure_argv, struct argv_job *argv)
{
	struct scratch *scratch = argv->job.scratch;
	u64 offset = masked(scratch->cursor, PIECE_SIZE - 1), byte;

	if (!scratch->strings)
		return LOOP_DONE;
	if (!offset) {
		u64 address = peek64(argv->binprm + OFF(linux_binprm, p)) + scratch->cursor;
		u64 size = at_most(peek64(argv->binprm + OFF(linux_binprm, exec)) - address, PIECE_SIZE);

		if (!size || bpf_copy_from_user(scratch->piece, size, (void *)address))
			return LOOP_DONE;
	}
	byte = scratch->piece[offset];
	scratch->fingerprint = (scratch->fingerprint << 8 | byte) % argv->job.run->modulus;
	scratch->cursor++;
	if (!byte)
		scratch->strings--;
	return LOOP_NEXT;
}

LOOP_BODY(send_argv, struct argv_job *argv)
{
	struct scratch *scratch = argv->job.scratch;
	u64 size = at_most(scratch->event.number - scratch->cursor, TEXT_SIZE);
	u64 address = peek64(argv->binprm + OFF(linux_binprm, p)) + scratch->cursor;

	scratch->walk.start = TEXT_SIZE - size;
	if (!size || bpf_copy_from_user(scratch->text + at_most(TEXT_SIZE - size, TEXT_SIZE), size, (void *)address))
		return LOOP_DONE;
	scratch->event.detail = scratch->cursor;
	send_text(&argv->job, EVENT_ARGUMENTS);
	scratch->cursor += size;
	return LOOP_NEXT;
}

INLINE bool was_evaluated(struct argv_job *argv)
{
	struct scratch *scratch = argv->job.scratch;
	u64 task = bpf_get_current_task();
	struct evaluated_exec *evaluated = find(MAP(STARTING), &task);
	bool same;

	if (!evaluated)
		return false;
	same = !scratch->strings && scratch->cursor == evaluated->length &&
	       scratch->fingerprint == evaluated->fingerprint &&
	       is_about_to_run(argv->binprm, &evaluated->image);
	bpf_map_delete_elem(MAP(STARTING), &task);
	return same;
}

INLINE void report_exec(struct argv_job *argv, u32 cause)
{
	struct job *job = &argv->job;
	struct scratch *scratch = job->scratch;
	u64 task = bpf_get_current_task(), asked = peek64(argv->binprm + OFF(linux_binprm, filename));
	long size;

	scratch->event.pid = process_id(job->run, task);
	scratch->event.number = scratch->cursor;
	scratch->cursor = 0;
	LOOP(MAX_REPORTED_ARGV / TEXT_SIZE, send_argv, argv);
	clear_text(scratch);
	size = bpf_probe_read_kernel_str(scratch->spare, PATH_MAX, (void *)asked);
	if (size > 0)
		prepend_bytes(scratch, asked, size - 1);
	prepend_field(job, peek64(task + OFF(task_struct, fs)) + OFF(fs_struct, pwd));
	scratch->event.detail = process_id(job->run, peek64(task + OFF(task_struct, real_parent)));
	report(job, EVENT_EXEC, 0, cause);
}

SLEEPABLE_LSM_HOOK(bprm_committed_creds)
{
	struct run *run = current_run_with(RUN_VERIFY_EXEC | RUN_AUDIT_EXEC);
	struct argv_job argv = { .binprm = args[0] };
	struct scratch *scratch;
	bool refused;

	if (!run)
		return 0;
	if (!claim(&argv.job, run)) {
		if (run->flags & RUN_VERIFY_EXEC)
			bpf_send_signal(SIGKILL);
		return 0;
	}
	scratch = argv.job.scratch;
	scratch->cursor = scratch->fingerprint = 0;
	scratch->strings = peek32(argv.binprm + OFF(linux_binprm, argc));
	LOOP(MAX_ARGV_BYTES, measure_argv, &argv);
	refused = (run->flags & RUN_VERIFY_EXEC) && !was_evaluated(&argv);
	if (refused || (run->flags & RUN_AUDIT_EXEC))
		report_exec(&argv, refused ? CAUSE_NOT_EVALUATED : CAUSE_RULE);
	/* Last, because a fatal signal would cut short the reading of argv. */
	if (refused)
		bpf_send_signal(SIGKILL);
	return release(&argv.job, 0);
}
