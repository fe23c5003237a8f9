"""Clients for other systems, each set up from a connection."""
