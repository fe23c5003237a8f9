"""`airflow.*` imports, inside workers. `names.py` says what each name is; `finder.py` makes the modules."""
