"""The broker, which runs in the sandbox's init and makes trapped file and socket calls on their callers' behalf."""
