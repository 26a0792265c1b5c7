/* Exit at once. Built with -static -nostartfiles, since starting libc would cost more than the exec itself. */

#include <unistd.h>

void _start(void)
{
	_exit(0);
}
