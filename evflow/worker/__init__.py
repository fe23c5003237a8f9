"""The processes in which user code runs. The server starts the first with `python -m evflow.worker`."""
