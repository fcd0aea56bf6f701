"""Find the shortest design that meets a target for accuracy."""
