/* spawner COUNT PROGRAM: for each byte read, run PROGRAM to its end COUNT times, then write the byte back. */

#include <err.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void run(char **argv)
{
	int status;
	pid_t child = fork();

	if (child == 0) {
		execv(argv[0], argv);
		err(127, "%s", argv[0]);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
		errx(1, "%s failed", argv[0]);
}

int main(int argc, char **argv)
{
	char byte;

	if (argc < 3)
		errx(2, "usage: spawner COUNT PROGRAM");
	while (read(STDIN_FILENO, &byte, 1) == 1) {
		for (int left = atoi(argv[1]); left > 0; left--)
			run(argv + 2);
		if (write(STDOUT_FILENO, &byte, 1) != 1)
			err(1, "write");
	}
	return 0;
}
