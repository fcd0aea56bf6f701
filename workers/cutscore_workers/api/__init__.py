"""The HTTP API. It holds no state of its own, so any number of them can run."""
