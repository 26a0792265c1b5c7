/*
 * exec_race path|argv TRIES: exec ./good while a second thread keeps changing the request to something denied,
 * which is ./evil or the argument "evil". Prints how many tries ran the harmless command, and how many the denied one.
 * The same binary serves as both programs, and stops at the first win.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RAN_GOOD = 10, RAN_EVIL };

static char path[8] __attribute__((aligned(8))) = "./good", argument[8] __attribute__((aligned(8))) = "good";
static volatile int flipping;

static void *flip(void *target)
{
	unsigned long good = *(unsigned long *)target, evil = 0;

	strcpy((char *)&evil, target == path ? "./evil" : "evil");
	for (flipping = 1;;) {
		__atomic_store_n((unsigned long *)target, evil, __ATOMIC_SEQ_CST);
		__atomic_store_n((unsigned long *)target, good, __ATOMIC_SEQ_CST);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	int good = 0, evil = 0;

	if (argc == 2)
		return strstr((char *)getauxval(AT_EXECFN), "evil") || !strcmp(argv[1], "evil") ? RAN_EVIL : RAN_GOOD;
	for (int tries = atoi(argv[2]); tries && !evil; tries--) {
		int status;

		if (!fork()) {
			pthread_t thread;

			pthread_create(&thread, NULL, flip, strcmp(argv[1], "path") ? argument : path);
			while (!flipping)
				;
			execv(path, (char *[]){ "racer", argument, NULL });
			_exit(1);
		}
		wait(&status);
		good += WIFEXITED(status) && WEXITSTATUS(status) == RAN_GOOD;
		evil += WIFEXITED(status) && WEXITSTATUS(status) == RAN_EVIL;
	}
	printf("%d %d\n", good, evil);
	return 0;
}
