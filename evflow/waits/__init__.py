"""The coroutines that wait for things to happen outside."""
