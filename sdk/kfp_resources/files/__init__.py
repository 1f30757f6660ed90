"""Documents and packages on disk."""
