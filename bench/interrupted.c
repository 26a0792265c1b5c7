/* interrupted COUNT: open a file COUNT times under a 1 kHz timer whose handler lacks SA_RESTART. Print failures and signals. */

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

static volatile sig_atomic_t signals;

static void count(int number)
{
	signals += number == SIGALRM;
}

int main(int argc, char **argv)
{
	int failed = 0;

	if (argc != 2)
		errx(2, "usage: interrupted COUNT");
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = count }, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 1000 }, { 0, 1000 } }, NULL);
	for (int left = atoi(argv[1]); left > 0; left--) {
		int fd = open("src/main.c", O_RDONLY);

		if (fd < 0 && errno != EINTR)
			err(1, "open");
		failed += fd < 0;
		close(fd);
	}
	printf("%d %d\n", failed, signals);
	return 0;
}
