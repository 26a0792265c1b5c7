/*
 * Refuse the destinations that need no evaluation from the proxy, and note who makes each connection.
 * These programs hang on each run's cgroup. They need no LSM, and no helper newer than Linux 5.10.
 */
#include "walk.h"

#define REFUSE 0
#define PROCEED 1

#define AF_INET 2
#define SOCK_STREAM 1
#define DNS_PORT 53
#define LOOPBACK_NET 127
#define MAPPED_IPV4 bpf_htonl(0xffff)
#define MAX_PROGRAM_STEPS 24

/* Addresses are IPv6, with IPv4 in its mapped form. */
struct route_key {
	u32 bits;
	u32 cgroup[2];
	u32 port; /* 0 for any */
	u32 address[4];
};
_Static_assert(sizeof(struct route_key) == ROUTE_KEY_SIZE, "layout.py disagrees");

struct route {
	u32 bits;
	u32 action;
	u32 rule;
};

struct peer_key {
	u64 cgroup;
	u32 source[4];
	u32 destination[4];
	u32 source_port;
	u32 destination_port;
};
_Static_assert(sizeof(struct peer_key) == PEER_KEY_SIZE, "layout.py disagrees");

struct owner {
	char text[PROGRAM_SIZE];
	struct event event;
	struct walk walk;
	u64 cgroup;
	char spare[NAME_MAX];
};
_Static_assert(sizeof(struct owner) <= OWNER_SIZE, "layout.py disagrees");

INLINE void map_ipv4(u32 *address, u32 ipv4)
{
	address[0] = address[1] = 0;
	address[2] = MAPPED_IPV4;
	address[3] = ipv4;
}

/* The verifier allows the context to be read only at fixed offsets, a word at a time. */
#define COPY_IPV6(to, from)                                  \
	do {                                                 \
		(to)[0] = *(volatile u32 *)&(from)[0];       \
		(to)[1] = *(volatile u32 *)&(from)[1];       \
		(to)[2] = *(volatile u32 *)&(from)[2];       \
		(to)[3] = *(volatile u32 *)&(from)[3];       \
	} while (0)

INLINE bool is_ipv4(u32 *address)
{
	return !address[0] && !address[1] && address[2] == MAPPED_IPV4;
}

INLINE bool is_loopback(u32 *address)
{
	u32 last = bpf_ntohl(address[3]);

	if (is_ipv4(address))
		return !last || last >> 24 == LOOPBACK_NET;
	return !address[0] && !address[1] && !address[2] && last <= 1;
}

/* The narrowest range wins, and of two alike, the one that names the port. */
INLINE struct route *find_route(struct route_key *key, u32 port)
{
	u64 cgroup = bpf_get_current_cgroup_id();
	struct route *any, *named;

	key->bits = (sizeof(*key) - sizeof(key->bits)) * 8;
	key->cgroup[0] = cgroup;
	key->cgroup[1] = cgroup >> 32;
	key->port = 0;
	any = find(MAP(ROUTES), key);
	key->port = port;
	named = find(MAP(ROUTES), key);
	if (!named)
		return any;
	OPAQUE(any); /* or the two tests become one OR of pointers */
	return any && any->bits > named->bits ? any : named;
}

/* The record is too large for the stack, so it is entered blank and filled in place. */
INLINE struct owner *note_owner(struct run *run, u64 cookie)
{
	u64 program = current_program();
	struct owner *owner;
	u32 zero = 0;

	owner = find(MAP(BLANK_OWNER), &zero);
	if (!owner || bpf_map_update_elem(MAP(OWNERS), &cookie, owner, BPF_ANY))
		return NULL;
	owner = find(MAP(OWNERS), &cookie);
	if (!owner)
		return NULL;
	owner->cgroup = bpf_get_current_cgroup_id();
	owner->walk.start = PROGRAM_SIZE;
	walk_begin(&owner->walk, peek64(program + OFF(path, mnt)), peek64(program + OFF(path, dentry)),
		   run->root_mount ?: run->host_mount);
#pragma unroll
	for (int step = 0; step < MAX_PROGRAM_STEPS; step++)
		if (walk_step(&owner->walk, owner->text, PROGRAM_SIZE) == LOOP_DONE)
			break;
	/* The end of a path, given as the whole, could pass for another program. */
	owner->event.length = owner->walk.place == UNFINISHED ? 0 : PROGRAM_SIZE - owner->walk.start;
	owner->event.pid = process_id(run, bpf_get_current_task());
	return owner;
}

INLINE int check_destination(struct bpf_sock_addr *context, struct route_key *key, u32 operation)
{
	u32 port = bpf_ntohs(*(volatile u32 *)&context->user_port);
	bool stream = context->type == SOCK_STREAM;
	struct run *run = current_run();
	struct route *route = NULL;
	struct owner *owner;
	u32 action, rule;

	if (!run)
		return PROCEED;
	if (port && port != DNS_PORT && !is_loopback(key->address))
		route = find_route(key, port);
	action = route ? route->action : ROUTE_PASS;
	rule = route ? route->rule : 0;
	/* Resolvers connect a datagram socket to each answer, on any port and sending nothing, to sort them. */
	if (action == ROUTE_DENY_NAME && !stream && operation == OP_CONNECT)
		action = ROUTE_PASS;
	if (action == ROUTE_PASS && !stream)
		return PROCEED;
	owner = note_owner(run, bpf_get_socket_cookie(context));
	if (action == ROUTE_PASS)
		return PROCEED;
	if (!owner) {
		count_drop(run);
		return REFUSE;
	}
	owner->event.kind = EVENT_NETWORK;
	owner->event.operation = operation;
	owner->event.detail = rule;
	owner->event.number = port;
	COPY_IPV6(owner->event.address, key->address);
	send(run, owner, PROGRAM_SIZE + sizeof(struct event));
	return REFUSE;
}

INLINE int check_ipv4(struct bpf_sock_addr *context, u32 operation)
{
	struct route_key key;

	map_ipv4(key.address, context->user_ip4);
	return check_destination(context, &key, operation);
}

INLINE int check_ipv6(struct bpf_sock_addr *context, u32 operation)
{
	struct route_key key;

	COPY_IPV6(key.address, context->user_ip6);
	return check_destination(context, &key, operation);
}

CGROUP_HOOK(connect4, struct bpf_sock_addr *context)
{
	return check_ipv4(context, OP_CONNECT);
}

CGROUP_HOOK(connect6, struct bpf_sock_addr *context)
{
	return check_ipv6(context, OP_CONNECT);
}

CGROUP_HOOK(sendmsg4, struct bpf_sock_addr *context)
{
	return check_ipv4(context, OP_SEND);
}

CGROUP_HOOK(sendmsg6, struct bpf_sock_addr *context)
{
	return check_ipv6(context, OP_SEND);
}

/* A socket has no port of its own yet when connect is checked. This runs next, before the first packet. */
CGROUP_HOOK(sock_ops, struct bpf_sock_ops *context)
{
	struct peer_key key;
	struct owner *owner;
	u64 cookie;

	if (context->op != BPF_SOCK_OPS_TCP_CONNECT_CB)
		return PROCEED;
	cookie = bpf_get_socket_cookie(context);
	owner = find(MAP(OWNERS), &cookie);
	if (!owner)
		return PROCEED;
	key.cgroup = owner->cgroup;
	COPY_IPV6(key.source, context->local_ip6);
	COPY_IPV6(key.destination, context->remote_ip6);
	if (context->family == AF_INET || is_ipv4(key.destination)) {
		map_ipv4(key.source, *(volatile u32 *)&context->local_ip4);
		map_ipv4(key.destination, *(volatile u32 *)&context->remote_ip4);
	}
	key.source_port = context->local_port;
	key.destination_port = bpf_ntohl(*(volatile u32 *)&context->remote_port);
	bpf_map_update_elem(MAP(PEERS), &key, &cookie, BPF_ANY);
	return PROCEED;
}
