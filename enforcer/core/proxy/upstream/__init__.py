"""Open connections to the outside: directly, through an upstream proxy, or in TLS."""
