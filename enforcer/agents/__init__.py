"""What each known coding agent needs: its installation, hosts, settings and login."""
