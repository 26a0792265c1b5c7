/* launch WAY PATH [ARG...]    starts a program in one of the ways that Linux offers, and exits as it does. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#define FAILED 126

static char **command;

static void *plainly(void *unused)
{
	execv(command[0], command);
	_exit(FAILED);
}

static int status_of_child(void)
{
	int status;

	return wait(&status) > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : FAILED;
}

static int copy_in_memory(const char *path)
{
	int source = open(path, O_RDONLY), copy = memfd_create("copy", 0);

	while (sendfile(copy, source, NULL, 1 << 20) > 0)
		;
	return copy;
}

static void by_link(const char *folder)
{
	char link[64];

	snprintf(link, sizeof(link), "%s/%d", folder, open(command[0], O_RDONLY));
	execv(link, command);
}

int main(int argc, char **argv)
{
	const char *way = argv[1], *path = argv[2];
	pthread_t thread;
	pid_t child;

	command = argv + 2;
	if (!strncmp(way, "undumpable-", strlen("undumpable-"))) {
		prctl(PR_SET_DUMPABLE, 0);
		way += strlen("undumpable-");
	}
	if (!strcmp(way, "execve"))
		plainly(NULL);
	if (!strcmp(way, "execveat"))
		execveat(open(dirname(strdup(path)), O_PATH), basename(strdup(path)), command, environ, 0);
	if (!strcmp(way, "fexecve"))
		execveat(open(path, O_PATH), "", command, environ, AT_EMPTY_PATH);
	if (!strcmp(way, "memfd"))
		execveat(copy_in_memory(path), "", command, environ, AT_EMPTY_PATH);
	if (!strcmp(way, "proc-fd"))
		by_link("/proc/self/fd");
	if (!strcmp(way, "dev-fd"))
		by_link("/dev/fd");
	if (!strcmp(way, "self"))
		execv("/proc/self/exe", (char *[]){argv[0], "execve", argv[2], argv[3], NULL});
	if (!strcmp(way, "thread") && !pthread_create(&thread, NULL, plainly, NULL))
		pthread_join(thread, NULL);
	if (!strcmp(way, "vfork")) {
		if (vfork() == 0)
			plainly(NULL);
		return status_of_child();
	}
	if (!strcmp(way, "spawn") && !(errno = posix_spawn(&child, path, NULL, NULL, command, environ)))
		return status_of_child();
	perror(way);
	return FAILED;
}
