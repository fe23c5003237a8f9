"""Loading and running DAGs with no running server, and without a trace in the home. Nothing here is public."""
