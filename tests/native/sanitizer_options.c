/* A finding ends the program by a signal: the native broker has no environment, and its exit status is the command's. */

const char *__asan_default_options(void)
{
	return "abort_on_error=1";
}

const char *__ubsan_default_options(void)
{
	return "abort_on_error=1:print_stacktrace=1";
}
