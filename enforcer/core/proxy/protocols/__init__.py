"""Parse the DNS, HTTP and TLS that the sandbox sends. Nothing here does I/O."""
