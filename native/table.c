/*
 * Match a path against the table: a trie of literal paths and patterns, by component.
 *
 * A record is a byte of bits to set, a byte of bits to clear, a literal path and a pattern below it, each ended by NUL.
 * With no pattern, a record holds for its whole tree, and a deeper one overrides it. A pattern only sets bits. Its
 * components are "**", or names in which "*" is the one wildcard.
 */
#include "broker.h"

#define MAX_ACTIVE 64

struct node {
	struct node *parent;
	struct node *next; /* in its bucket, or among its parent's wildcards */
	struct node *wildcards;
	struct node *any_depth; /* the child "**" */
	const char *name;
	size_t length;
	uint8_t set, clear;
	bool in_pattern, loops, has_children;
};

struct table {
	struct node *nodes; /* the first is the root */
	struct node **buckets;
	size_t used, mask;
	char records[];
};

struct active {
	const struct node *nodes[MAX_ACTIVE];
	int count; /* may exceed MAX_ACTIVE, and then nothing is served */
};

static struct table *installed;
static pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;

static size_t hash(const char *name, size_t length)
{
	size_t value = length;

	while (length--)
		value = value * 31 + (uint8_t)*name++;
	return value;
}

static struct node **bucket(const struct table *table, const struct node *parent, size_t name_hash)
{
	return &table->buckets[(name_hash + (size_t)(parent - table->nodes) * 40503) & table->mask];
}

static struct node *find(struct node *list, const struct node *parent, bool in_pattern, const char *name, size_t length)
{
	while (list && (list->parent != parent || list->in_pattern != in_pattern || list->length != length ||
			memcmp(list->name, name, length)))
		list = list->next;
	return list;
}

/* Follow a path or a pattern down from a node, and make the nodes that it lacks. */
static struct node *descend(struct table *table, struct node *node, const char *name, bool in_pattern)
{
	for (size_t length; *(name += strspn(name, "/")); name += length) {
		length = strcspn(name, "/");
		bool loops = in_pattern && length == 2 && !memcmp(name, "**", 2);
		struct node **list = bucket(table, node, hash(name, length));

		if (loops)
			list = &node->any_depth;
		else if (in_pattern && memchr(name, '*', length))
			list = &node->wildcards;
		struct node *child = find(*list, node, in_pattern, name, length);

		if (!child) {
			child = &table->nodes[table->used++];
			*child = (struct node){ .parent = node, .next = *list, .name = name, .length = length,
						.in_pattern = in_pattern, .loops = loops };
			*list = child;
		}
		node->has_children = true;
		node = child;
	}
	return node;
}

/* Return NULL if the records are malformed. */
struct table *table_parse(const char *records, size_t size)
{
	struct table *table = malloc(sizeof(*table) + size + 1);
	size_t most = 1;

	if (!table)
		return NULL;
	for (size_t at = 0; at < size; at++) /* every component ends in one of these */
		most += records[at] == '/' || !records[at];
	*table = (struct table){ .used = 1, .mask = 1 };
	while (table->mask < most)
		table->mask = table->mask * 2 + 1;
	table->nodes = calloc(most, sizeof(*table->nodes));
	table->buckets = calloc(table->mask + 1, sizeof(*table->buckets));
	memcpy(table->records, records, size);
	table->records[size] = '\0';

	const char *at = table->records, *end = at + size;

	while (table->nodes && table->buckets && end - at >= 4) {
		const char *path = at + 2, *pattern = path + strlen(path) + 1;

		if (pattern >= end || pattern + strlen(pattern) >= end)
			break;
		struct node *node = descend(table, descend(table, table->nodes, path, false), pattern, true);

		node->set |= at[0];
		node->clear |= at[1];
		at = pattern + strlen(pattern) + 1;
	}
	if (at == end && table->nodes && table->buckets)
		return table;
	table_free(table);
	return NULL;
}

void table_free(struct table *table)
{
	if (table) {
		free(table->nodes);
		free(table->buckets);
	}
	free(table);
}

static bool wildcard_matches(const struct node *wildcard, const char *name, size_t length)
{
	const char *pattern = wildcard->name;
	size_t at = 0, taken = 0, after_star = 0, star_end = 0;
	char last = pattern[wildcard->length - 1];

	if (last != '*' && length && last != name[length - 1]) /* which settles nearly every case */
		return false;
	while (taken < length) {
		if (at < wildcard->length && pattern[at] == '*') {
			after_star = ++at;
			star_end = taken;
		} else if (at < wildcard->length && pattern[at] == name[taken]) {
			at++, taken++;
		} else if (after_star) { /* the last star takes one more byte */
			at = after_star;
			taken = ++star_end;
		} else {
			return false;
		}
	}
	while (at < wildcard->length && pattern[at] == '*')
		at++;
	return at == wildcard->length;
}

/* Add a node, and the "**" after it, which may match nothing. */
static void activate(struct active *active, const struct node *node)
{
	for (; node && active->count <= MAX_ACTIVE; node = node->any_depth) {
		for (int i = 0; i < active->count; i++)
			if (active->nodes[i] == node)
				return;
		if (active->count++ < MAX_ACTIVE)
			active->nodes[active->count - 1] = node;
	}
}

static void step(const struct table *table, const struct active *from, struct active *to, const char *name, size_t length)
{
	size_t name_hash = hash(name, length);

	to->count = 0;
	for (int i = 0; i < from->count; i++) {
		const struct node *node = from->nodes[i];

		if (node->loops)
			activate(to, node);
		activate(to, find(*bucket(table, node, name_hash), node, false, name, length));
		activate(to, find(*bucket(table, node, name_hash), node, true, name, length));
		for (const struct node *each = node->wildcards; each; each = each->next)
			if ((each->has_children || !name[length]) && wildcard_matches(each, name, length))
				activate(to, each);
	}
}

/* The path is absolute, with no empty component. */
unsigned table_match(const struct table *table, const char *path)
{
	struct active sets[2], *active = sets;
	unsigned inherited = 0, matched;

	active->count = 0;
	activate(active, table->nodes);
	for (size_t length; active->count <= MAX_ACTIVE; path += length) {
		matched = 0;
		for (int i = 0; i < active->count; i++) {
			const struct node *node = active->nodes[i];

			if (node->in_pattern)
				matched |= node->set;
			else
				inherited = (inherited & ~node->clear) | node->set;
			if (!node->loops)
				matched |= NAMED;
		}
		if (!*path || !*++path)
			return inherited | matched;
		length = strcspn(path, "/");
		struct active *next = &sets[active == sets];

		step(table, active, next, path, length);
		active = next;
	}
	return NO_ACCESS;
}

void table_install(struct table *table)
{
	pthread_rwlock_wrlock(&table_lock);
	table_free(installed);
	installed = table;
	pthread_rwlock_unlock(&table_lock);
}

unsigned lookup(const char *path)
{
	pthread_rwlock_rdlock(&table_lock);
	unsigned bits = installed ? table_match(installed, path) : NO_ACCESS;

	pthread_rwlock_unlock(&table_lock);
	return bits;
}
