"""`airflow.*` imports, inside workers. `names` says what each name is; `finder.py` makes the modules."""
