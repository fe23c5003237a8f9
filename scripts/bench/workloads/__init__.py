"""Each workload yields rows of the table, and its docstring gives its method."""
