"""Benchmark suites, which scripts/benchmark.py runs."""
