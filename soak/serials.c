/* serials FIRST COUNT: run `./nothing SERIAL` for each number, four at a time, at half of what xargs would cost. */

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define JOBS 4

static void reap(void)
{
	int status;

	if (wait(&status) < 0 || status != 0)
		errx(1, "a child failed");
}

static void run(long serial)
{
	char word[24];

	snprintf(word, sizeof(word), "%ld", serial);
	if (vfork() == 0) {
		execl("./nothing", "./nothing", word, NULL);
		_exit(127);
	}
	reap();
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: serials FIRST COUNT");
	for (int job = 0; job < JOBS; job++) {
		if (fork() != 0)
			continue;
		for (long at = job; at < atol(argv[2]); at += JOBS)
			run(atol(argv[1]) + at);
		return 0;
	}
	for (int job = 0; job < JOBS; job++)
		reap();
	return 0;
}
