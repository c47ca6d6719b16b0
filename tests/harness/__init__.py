"""Starts brokers, their servers and their clients on loopback, and looks at what they did.

The tests in clients/, console/ and deploy/ use it, as do the benchmarks.
"""
