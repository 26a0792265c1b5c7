/*
 * Parse a table and match a path against it. The input is the path, a NUL, and the records.
 *
 * The answer must be that of a plain search through the records, or else must leave the path to Python.
 */
#include "check.h"

#define MAX_DEPTH 32
#define MAX_STEPS 100000 /* of the plain search, which backtracks */

struct names {
	char *each[MAX_DEPTH + 1]; /* ended by NULL */
	int count;
};

static long steps;

static bool split(char *text, struct names *names)
{
	char *rest;

	for (names->count = 0; (names->each[names->count] = strtok_r(text, "/", &rest)); text = NULL)
		if (++names->count == MAX_DEPTH)
			return false;
	return true;
}

static bool name_matches(const char *pattern, const char *name)
{
	if (++steps > MAX_STEPS)
		return false;
	if (*pattern == '*')
		return name_matches(pattern + 1, name) || (*name && name_matches(pattern, name + 1));
	return *pattern == *name && (!*name || name_matches(pattern + 1, name + 1));
}

static bool tail_matches(char **pattern, char **path)
{
	if (!*pattern || ++steps > MAX_STEPS)
		return !*path;
	if (!strcmp(*pattern, "**"))
		return tail_matches(pattern + 1, path) || (*path && tail_matches(pattern, path + 1));
	return *path && name_matches(*pattern, *path) && tail_matches(pattern + 1, path + 1);
}

static bool is_above(const struct names *top, const struct names *path)
{
	for (int i = 0; i < top->count; i++)
		if (i == path->count || strcmp(top->each[i], path->each[i]))
			return false;
	return true;
}

/* Return the bits but for NAMED, or -1 if the input is too much for this search. */
static int search(char *record, const char *end, struct names *path)
{
	uint8_t set[MAX_DEPTH] = { 0 }, clear[MAX_DEPTH] = { 0 }, inherited = 0, matched = 0;
	struct names top, tail;

	steps = 0;
	for (char *pattern, *next; record < end; record = next) {
		pattern = strchr(record + 2, '\0') + 1;
		next = strchr(pattern, '\0') + 1;
		if (!split(record + 2, &top) || !split(pattern, &tail))
			return -1;
		if (!is_above(&top, path))
			continue;
		if (!tail.count)
			set[top.count] |= record[0], clear[top.count] |= record[1];
		else if (tail_matches(tail.each, path->each + top.count))
			matched |= record[0];
	}
	for (int depth = 0; depth <= path->count; depth++)
		inherited = (inherited & ~clear[depth]) | set[depth];
	return steps > MAX_STEPS ? -1 : (inherited | matched) & ~NAMED;
}

static void compare(const struct table *table, char *input, size_t size)
{
	char *records = strchr(input, '\0') + 1, *path = calloc(1, size + 2), *end = path;
	struct names names;

	if (split(input, &names)) {
		*path = '/';
		for (int i = 0; i < names.count; i++)
			end = stpcpy(stpcpy(end, "/"), names.each[i]);
		int bits = table_match(table, path), expected = search(records, input + size, &names);

		check(expected < 0 || bits == NO_ACCESS || (bits & ~NAMED) == expected);
	}
	free(path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint8_t *nul = memchr(data, '\0', size);
	struct table *table = nul ? table_parse((const char *)nul + 1, data + size - nul - 1) : NULL;

	if (!table)
		return -1;
	char *input = memcpy(malloc(size), data, size);

	compare(table, input, size);
	free(input);
	table_free(table);
	return 0;
}
