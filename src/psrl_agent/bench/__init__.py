"""Benchmarks: a run is plain data in and plain data out, so any executor can run it and any report read it."""
