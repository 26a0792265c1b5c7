/* replay FILE...: give each file to a target once, where there is no libFuzzer. Prints what the target returns. */
#include "check.h"

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		CLOSED_ON_RETURN int fd = open(argv[i], O_RDONLY);
		struct stat stat;

		check(!fstat(fd, &stat));
		uint8_t *data = malloc(stat.st_size); /* no larger, so that reading past the end is a finding */

		check(read(fd, data, stat.st_size) == stat.st_size);
		printf("%d\n", LLVMFuzzerTestOneInput(data, stat.st_size));
		free(data);
	}
	return 0;
}
