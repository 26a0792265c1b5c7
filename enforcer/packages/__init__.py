"""Check packages as they are downloaded. ``customs`` runs in the proxy, and ``examiner`` in a process outside it."""
