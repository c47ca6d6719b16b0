"""Starts brokers, clients and tools as processes, and looks at what they did."""
