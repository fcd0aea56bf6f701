"""What is kept in Redis, and the server that keeps it."""
