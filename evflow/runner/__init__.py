"""Runs attempts on another machine, with the same worker processes as the server has."""
