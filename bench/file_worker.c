/* file_worker COUNT read|create: for each byte read, open or create a file COUNT times, then write the byte back. */

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	char byte;

	if (argc != 3)
		errx(2, "usage: file_worker COUNT read|create");
	int creating = strcmp(argv[2], "create") == 0;

	while (read(STDIN_FILENO, &byte, 1) == 1) {
		for (int left = atoi(argv[1]); left > 0; left--) {
			int fd = creating ? open("src/new.o", O_WRONLY | O_CREAT | O_EXCL, 0644) : open("src/main.c", O_RDONLY);

			if (fd < 0 || close(fd) < 0 || (creating && unlink("src/new.o") < 0))
				err(1, "%s", argv[2]);
		}
		if (write(STDOUT_FILENO, &byte, 1) != 1)
			err(1, "write");
	}
	return 0;
}
