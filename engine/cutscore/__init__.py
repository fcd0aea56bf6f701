"""Computerized classification testing."""
