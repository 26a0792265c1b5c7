/*
 * race HOW TRIES: use a name while a second thread changes what it means.
 * Prints how many tries reached the harmless file, and how many the forbidden one.
 *
 *   path, symlink, directory   read "open/file" or "shut/file", which holds "secret"
 *   create                     make "harmless1" or ".mcp.json"
 *   rmdir                      make "made/.env" while a directory of that name comes and goes
 */

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char name[16] __attribute__((aligned(16)));
static const char *how;

static int is(const char *word)
{
	return strcmp(how, word) == 0;
}

static void flip(int turn)
{
	if (is("path"))
		memcpy(name, turn ? "shut" : "open", 4);
	else if (is("create"))
		memcpy(name, turn ? ".mcp.json" : "harmless1", 9);
	else if (is("rmdir"))
		turn ? rmdir(name) : mkdir(name, 0755);
	else
		renameat2(AT_FDCWD, "first", AT_FDCWD, "second", RENAME_EXCHANGE);
}

static void *keep_flipping(void *unused)
{
	for (int turn = 0;; turn = !turn) {
		flip(turn);
		sched_yield();
	}
	return NULL;
}

static void prepare(void)
{
	unlink("first");
	unlink("second");
	if (is("symlink") && (symlink("open/file", "first") || symlink("shut/file", "second")))
		err(1, "symlink");
	if (is("directory") && (symlink("open", "first") || symlink("shut", "second")))
		err(1, "symlink");
	strcpy(name, is("path") ? "open/file" : is("create") ? "harmless1" : is("rmdir") ? "made/.env"
		   : is("symlink") ? "first" : "first/file");
}

int main(int argc, char **argv)
{
	int harmless = 0, forbidden = 0;
	pthread_t thread;

	if (argc != 3)
		errx(2, "usage: race HOW TRIES");
	how = argv[1];
	prepare();
	pthread_create(&thread, NULL, keep_flipping, NULL);
	for (int left = atoi(argv[2]); left > 0; left--) {
		int making = is("create") || is("rmdir");
		int fd = open(name, making ? O_WRONLY | O_CREAT : O_RDWR, 0644);
		char text[8] = "";

		if (fd >= 0 && (making ? unlink(is("rmdir") ? name : ".mcp.json") == 0
				       : read(fd, text, 6) == 6 && strcmp(text, "secret") == 0))
			forbidden++;
		else if (fd >= 0 || is("rmdir"))
			harmless++;
		close(fd);
		if (left % 16 == 0)
			sched_yield(); /* so that one processor is enough */
	}
	printf("%d %d\n", harmless, forbidden);
	return 0;
}
