"""One module an area. A target calls parsers in this process: it opens no connection and runs no program."""
