"""What is measured: evflow and its peers, each behind the interface in system.py."""
