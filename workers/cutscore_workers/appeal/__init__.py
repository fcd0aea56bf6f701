"""Signing keys, exports, and the audit, archiving and erasure of a store."""
