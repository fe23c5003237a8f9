"""The loop that wires the core to the store, the workers and the file system. Start at `server.py`."""
