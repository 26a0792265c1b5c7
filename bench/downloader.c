/*
 * downloader HOST PORT PATH BYTES COUNT: for each byte read, fetch a file of BYTES over COUNT connections in turn,
 * then write the byte back. With $HTTPS_PROXY, each is a tunnel through that port of the loopback, and the proxy
 * resolves HOST. Without it, HOST is resolved once.
 */

#include <arpa/inet.h>
#include <err.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static char buffer[1 << 20], tunnel[2048], request[512];
/* The server ends a short download. The client ends a long one, or sandbox-runtime would lose its tail. */
static int closing;

static void base64(const char *text, size_t length, char *out)
{
	static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

	for (size_t at = 0; at < length; at += 3) {
		unsigned int group = 0;

		for (size_t i = 0; i < 3; i++)
			group = group << 8 | (at + i < length ? (unsigned char)text[at + i] : 0);
		for (size_t i = 0; i < 4; i++)
			*out++ = at + i <= length ? digits[group >> (18 - 6 * i) & 63] : '=';
	}
	*out = 0;
}

static void prepare_tunnel(const char *proxy, const char *host, const char *port)
{
	const char *user = strstr(proxy, "://"), *end = strrchr(proxy, '@');
	int used = sprintf(tunnel, "CONNECT %.64s:%.8s HTTP/1.1\r\nHost: %.64s:%.8s\r\n", host, port, host, port);
	char secret[1024];

	if (user && end && end - user < 700) {
		base64(user + 3, end - user - 3, secret);
		used += sprintf(tunnel + used, "Proxy-Authorization: Basic %s\r\n", secret);
	}
	strcpy(tunnel + used, "\r\n");
}

/* Send a request and read the head of a 200. Returns how much of the body came with it. */
static long long exchange(int fd, const char *message)
{
	size_t held = 0;
	char *end = NULL;

	if (write(fd, message, strlen(message)) < 0)
		err(1, "write");
	while (!end) {
		ssize_t got = read(fd, buffer + held, 4096 - held);

		if (got <= 0)
			errx(1, "no answer");
		buffer[held += got] = 0;
		end = strstr(buffer, "\r\n\r\n");
	}
	if (strncmp(buffer + 8, " 200", 4))
		errx(1, "refused: %.200s", buffer);
	return buffer + held - (end + 4);
}

static void download(const struct sockaddr_in *first, long long size)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	long long total;
	ssize_t got;

	if (connect(fd, (const struct sockaddr *)first, sizeof(*first)) < 0)
		err(1, "connect");
	if (*tunnel)
		exchange(fd, tunnel);
	total = exchange(fd, request);
	while ((closing || total < size) && (got = read(fd, buffer, sizeof(buffer))) > 0)
		total += got;
	if (total != size)
		errx(1, "got %lld bytes of %lld", total, size);
	close(fd);
}

static struct sockaddr_in resolve(const char *host, const char *port)
{
	struct addrinfo wanted = { .ai_family = AF_INET, .ai_socktype = SOCK_STREAM }, *found;
	struct sockaddr_in address;

	if (getaddrinfo(host, port, &wanted, &found))
		errx(1, "refused: cannot resolve %s", host);
	memcpy(&address, found->ai_addr, sizeof(address));
	freeaddrinfo(found);
	return address;
}

int main(int argc, char **argv)
{
	const char *proxy = getenv("HTTPS_PROXY");
	struct sockaddr_in first;
	char byte;

	if (argc != 6)
		errx(2, "usage: downloader HOST PORT PATH BYTES COUNT");
	first = proxy ? resolve("127.0.0.1", strrchr(proxy, ':') + 1) : resolve(argv[1], argv[2]);
	if (proxy)
		prepare_tunnel(proxy, argv[1], argv[2]);
	closing = atoll(argv[4]) < (long long)sizeof(buffer);
	sprintf(request, "GET %.256s HTTP/1.1\r\nHost: %.64s\r\n%s\r\n", argv[3], argv[1], closing ? "Connection: close\r\n" : "");
	while (read(STDIN_FILENO, &byte, 1) == 1) {
		for (int left = atoi(argv[5]); left > 0; left--)
			download(&first, atoll(argv[4]));
		if (write(STDOUT_FILENO, &byte, 1) != 1)
			err(1, "write");
	}
	return 0;
}
