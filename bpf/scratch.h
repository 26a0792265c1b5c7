/* Working memory for the LSM hooks, in which paths are spelled and events put together. */
#pragma once

#include "walk.h"

#define TEXT_SIZE 8192
#define TEXT_MARGIN 32 /* always left free, for separators and padding */
#define PIECE_SIZE 256
#define MAX_WALK_STEPS 8192
#define CLAIM_TRIES 8
#define CLAIM_STRIDE 37

struct scratch {
	u64 busy;
	struct walk walk;
	u64 cursor;
	u64 state;
	u64 fingerprint;
	u64 strings; /* of argv, still to be read */
	u8 piece[PIECE_SIZE];
	char text[TEXT_SIZE];
	struct event event;
	char spare[TEXT_SIZE]; /* the verifier adds the largest offset into text to the largest length */
};
_Static_assert(sizeof(struct scratch) <= SCRATCH_SIZE, "layout.py disagrees");

/* What a loop's body is given. */
struct job {
	struct run *run;
	struct scratch *scratch;
};

/* A hook can be preempted, so memory per CPU would be shared. Each thread claims a slot near its own id. */
INLINE bool claim(struct job *job, struct run *run)
{
	u32 thread = bpf_get_current_pid_tgid();

	job->run = run;
#pragma unroll
	for (u32 attempt = 0; attempt < CLAIM_TRIES; attempt++) {
		u32 index = (thread + attempt * CLAIM_STRIDE) % SCRATCH_SLOTS;
		struct scratch *scratch = find(MAP(SCRATCH), &index);

		if (scratch && !__sync_lock_test_and_set(&scratch->busy, 1)) {
			job->scratch = scratch;
			return true;
		}
	}
	count_drop(run);
	return false;
}

INLINE int release(struct job *job, int result)
{
	__sync_lock_test_and_set(&job->scratch->busy, 0);
	return result;
}

INLINE void clear_text(struct scratch *scratch)
{
	scratch->walk.start = TEXT_SIZE;
}

INLINE void prepend_byte(struct scratch *scratch, char byte)
{
	scratch->text[masked(--scratch->walk.start, TEXT_SIZE - 1)] = byte;
}

/* Text that does not fit is left out. */
INLINE void prepend_bytes(struct scratch *scratch, u64 address, u64 length)
{
	if (scratch->walk.start < length + TEXT_MARGIN)
		return;
	scratch->walk.start -= length;
	bpf_probe_read_kernel(scratch->text + masked(scratch->walk.start, TEXT_SIZE - 1), masked(length, TEXT_SIZE - 1),
			      (void *)address);
}

LOOP_BODY(climb, struct job *job)
{
	return walk_step(&job->scratch->walk, job->scratch->text, TEXT_SIZE);
}

/* The root itself is spelled as no text at all. */
INLINE void prepend_path(struct job *job, u64 vfsmount, u64 dentry, u32 root)
{
	walk_begin(&job->scratch->walk, vfsmount, dentry, root);
	job->scratch->walk.floor = TEXT_MARGIN;
	LOOP(MAX_WALK_STEPS, climb, job);
}

/* One more field of an event, from a struct path. */
INLINE void prepend_field(struct job *job, u64 path)
{
	prepend_byte(job->scratch, 0);
	prepend_path(job, peek64(path + OFF(path, mnt)), peek64(path + OFF(path, dentry)), job->run->root_mount);
}

INLINE void send_text(struct job *job, u32 kind)
{
	struct scratch *scratch = job->scratch;
	u64 start = at_most(scratch->walk.start, TEXT_SIZE);

	scratch->event.kind = kind;
	scratch->event.length = TEXT_SIZE - start;
	send(job->run, scratch->text + start, at_most(TEXT_SIZE - start, TEXT_SIZE) + sizeof(struct event));
}

/* Send the text, with the current program in front of it. */
INLINE void report(struct job *job, u32 kind, u32 operation, u32 cause)
{
	struct event *event = &job->scratch->event;

	event->pid = process_id(job->run, bpf_get_current_task());
	event->operation = operation;
	event->cause = cause;
	prepend_field(job, current_program());
	send_text(job, kind);
}
