"""Runs one attempt on another machine, with the same worker processes as the server has."""
