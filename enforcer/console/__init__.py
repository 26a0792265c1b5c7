"""What all commands share: argument parsing, policy options, tables and progress."""
