"""Everything that touches the world: store, workers, HTTP API and command line."""
