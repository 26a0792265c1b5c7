"""A hook for an agent that runs unconfined: its commands are wrapped, and its file tools are judged."""
