"""Read a secret's value from a variable, a file, the keyring, Vault or a command, outside the sandbox."""
