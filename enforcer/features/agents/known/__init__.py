"""One module for each supported agent, named after its profile. ``AGENT`` is the module's ``Agent`` subclass."""
