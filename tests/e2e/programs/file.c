/* file read|write PATH    opens a file with no loader and no library in the way, and copies or appends to it. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	char data[256];
	ssize_t size;

	if (!strcmp(argv[1], "write"))
		return write(open(argv[2], O_WRONLY | O_CREAT | O_APPEND, 0644), "x", 1) != 1;
	size = read(open(argv[2], O_RDONLY), data, sizeof(data));
	return size < 0 || write(1, data, size) != size;
}
