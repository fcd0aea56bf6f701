"""RQ queues, their workers, and the processes that run them."""
