"""File operations on trees that a sandbox can change meanwhile, shared by the recovery features."""
