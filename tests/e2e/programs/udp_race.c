/*
 * udp_race PORT ROUNDS: send to a socket of our own by every call, while a thread keeps changing the address to PORT
 * and the descriptor to a Unix socket and back. Prints how many datagrams our own socket got.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct sockaddr_in to = {.sin_family = AF_INET};
static in_port_t ports[2];
static int sockets[2], shared;

static void *race(void *unused)
{
	for (unsigned turn = 0;; turn++) {
		*(volatile in_port_t *)&to.sin_port = ports[turn & 1];
		dup2(sockets[turn >> 1 & 1], shared);
	}
	return unused;
}

int main(int argc, char **argv)
{
	struct iovec piece = {"x", 1};
	struct mmsghdr message = {{.msg_name = &to, .msg_namelen = sizeof(to), .msg_iov = &piece, .msg_iovlen = 1}};
	socklen_t length = sizeof(to);
	int own = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0), received = 0;
	pthread_t thread;
	char byte;

	to.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	if (argc != 3 || bind(own, (void *)&to, length) || getsockname(own, (void *)&to, &length))
		return 1;
	ports[0] = to.sin_port;
	ports[1] = htons(atoi(argv[1]));
	sockets[0] = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	sockets[1] = socket(AF_UNIX, SOCK_STREAM, 0);
	shared = dup(sockets[0]);
	pthread_create(&thread, NULL, race, NULL);
	for (int round = atoi(argv[2]); round; round--) {
		if (round % 4 == 0)
			sendto(shared, "x", 1, 0, (void *)&to, sizeof(to));
		else if (round % 4 == 1)
			sendmsg(shared, &message.msg_hdr, 0);
		else if (round % 4 == 2)
			sendmmsg(shared, &message, 1, 0);
		else if (!connect(shared, (void *)&to, sizeof(to)))
			send(shared, "x", 1, MSG_NOSIGNAL);
		received += recv(own, &byte, 1, 0) == 1;
	}
	printf("%d\n", received);
	return 0;
}
