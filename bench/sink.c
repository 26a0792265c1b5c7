/* sink HOST:PORT BYTES: for each byte read, download BYTES through $https_proxy, then write the byte back. */

#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static char buffer[1 << 20];

static int open_tunnel(const char *proxy, const char *target)
{
	struct sockaddr_in address = {
		.sin_family = AF_INET,
		.sin_port = htons(atoi(strrchr(proxy, ':') + 1)),
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
	};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		err(1, "connect");
	dprintf(fd, "CONNECT %s HTTP/1.0\r\n\r\n", target);
	for (size_t held = 0; held < 4 || memcmp(buffer + held - 4, "\r\n\r\n", 4); held++)
		if (held == sizeof(buffer) || read(fd, buffer + held, 1) != 1)
			errx(1, "the proxy did not answer");
	return fd;
}

int main(int argc, char **argv)
{
	const char *proxy = getenv("https_proxy");
	char byte;

	if (argc != 3 || !proxy)
		errx(2, "usage: https_proxy=http://127.0.0.1:PORT sink HOST:PORT BYTES");
	while (read(STDIN_FILENO, &byte, 1) == 1) {
		int fd = open_tunnel(proxy, argv[1]);
		long long total = 0;
		ssize_t got;

		/* MSG_TRUNC discards without copying, so this end is not the limit. */
		while ((got = recv(fd, buffer, sizeof(buffer), MSG_TRUNC)) > 0)
			total += got;
		if (total != atoll(argv[2]))
			errx(1, "got %lld bytes of %s", total, argv[2]);
		close(fd);
		if (write(STDOUT_FILENO, &byte, 1) != 1)
			err(1, "write");
	}
	return 0;
}
