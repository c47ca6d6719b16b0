"""Starts brokers, their servers and their clients on loopback, and looks at what they did.

The tests in clients/, console/, deploy/ and mirror/ use it, as do the benchmarks.
"""
