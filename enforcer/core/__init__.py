"""Everything that confining a command takes. The core imports no feature: it is handed a table of them."""
