"""Sessions: what is kept of each run, finding them again, and the client of the control socket."""
