"""Benchmarks. `python -m bench --help` describes the main one."""
