"""Studies on a pool of RQ workers, and their files."""
