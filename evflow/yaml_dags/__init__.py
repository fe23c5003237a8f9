"""DAGs written in YAML.

A file is read into values that know their lines, and translated into Python. Loading runs that Python, and
`evflow dags generate` writes it out, so the two cannot disagree.
"""
