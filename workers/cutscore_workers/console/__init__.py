"""A small web console, rendered on the server: find a session, and read its explanation."""
