"""What DAG authors build with. This code runs only in workers."""
