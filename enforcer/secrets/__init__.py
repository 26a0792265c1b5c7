"""Where secrets are kept, how they are read, and what must be hidden for them to stay secret."""
