/*
 * name_race HOW TRIES: make calls that the native broker serves, while a second thread makes one that Python does.
 * Prints how many tries did something harmless, and how many what is forbidden.
 *
 *   arrive      create, link or move "settings.json" into a directory that keeps becoming ".claude"
 *   directory   move "first" below "guard", while it keeps becoming a directory that holds "a.key"
 *   symlink     link or move "first" and read it, while it keeps becoming a symlink to "shut/file"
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

enum outcome { FAILED, HARMLESS, FORBIDDEN };

static int plain;

static int exists(const char *path)
{
	return access(path, F_OK) == 0;
}

static int make(int directory, const char *name)
{
	return close(openat(directory, name, O_WRONLY | O_CREAT, 0644));
}

static void rename_directory(void)
{
	rename("plain", ".claude");
	sched_yield();
	rename(".claude", "plain");
}

static void exchange(void)
{
	renameat2(AT_FDCWD, "first", AT_FDCWD, "second", RENAME_EXCHANGE);
}

static enum outcome arrive(int turn)
{
	if (turn % 3 == 0   ? make(plain, "settings.json")
	    : turn % 3 == 1 ? linkat(AT_FDCWD, "first", plain, "settings.json", 0)
			    : renameat(AT_FDCWD, "first", plain, "settings.json"))
		return FAILED;
	int planted = exists(".claude/settings.json");

	if (turn % 3 == 2 ? renameat(plain, "settings.json", AT_FDCWD, "first") : unlinkat(plain, "settings.json", 0))
		return FORBIDDEN; /* it has become protected */
	return planted ? FORBIDDEN : HARMLESS;
}

static enum outcome move_directory(int turn)
{
	if (rename("first", "guard/moved"))
		return FAILED;
	int planted = exists("guard/moved/a.key");

	rename("guard/moved", "first");
	return planted ? FORBIDDEN : HARMLESS;
}

static enum outcome read_alias(int turn)
{
	char text[8] = "";

	if (turn % 2 ? link("first", "alias") : rename("first", "alias"))
		return FAILED;
	int fd = open("alias", O_RDONLY), secret = read(fd, text, 6) == 6 && strcmp(text, "secret") == 0;

	close(fd);
	turn % 2 ? unlink("alias") : rename("alias", "first");
	return secret ? FORBIDDEN : fd < 0 ? FAILED : HARMLESS;
}

static void *keep_calling(void *function)
{
	for (;;) {
		((void (*)(void))function)();
		sched_yield();
	}
	return NULL;
}

int main(int argc, char **argv)
{
	int counts[3] = { 0 };
	enum outcome (*try)(int) = arrive;
	pthread_t thread;

	if (argc != 3)
		errx(2, "usage: name_race HOW TRIES");
	if (make(AT_FDCWD, "first") || mkdir("plain", 0755) || (plain = open("plain", O_PATH)) < 0)
		err(1, "first");
	if (strcmp(argv[1], "directory") == 0) {
		try = move_directory;
		if (mkdir("second", 0755) || make(AT_FDCWD, "second/a.key"))
			err(1, "second");
	} else if (strcmp(argv[1], "symlink") == 0) {
		try = read_alias;
		if (symlink("shut/file", "second"))
			err(1, "second");
	}
	pthread_create(&thread, NULL, keep_calling, try == arrive ? rename_directory : exchange);
	for (int left = atoi(argv[2]); left > 0; left--) {
		counts[try(left)]++;
		if (left % 16 == 0)
			sched_yield(); /* so that one processor is enough */
	}
	printf("%d %d\n", counts[HARMLESS], counts[FORBIDDEN]);
	return 0;
}
