"""What a bank holds and where it measures well."""
