/* opener FILE: print the nanoseconds that one open and close of a file take, at best, over a few batches. */
#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { BATCHES = 5, OPENS = 2000 };

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv)
{
	double best = 1e18;

	for (int batch = 0; argc == 2 && batch < BATCHES; batch++) {
		double start = now(), each;

		for (int count = 0; count < OPENS; count++)
			if (close(open(argv[1], O_RDONLY)))
				return 1;
		each = (now() - start) / OPENS;
		best = each < best ? each : best;
	}
	printf("%.0f\n", best);
	return argc != 2;
}
