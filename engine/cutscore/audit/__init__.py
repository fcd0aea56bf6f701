"""Check, explain and rescore recorded sessions."""
