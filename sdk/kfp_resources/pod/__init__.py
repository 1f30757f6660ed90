"""What we ship into pods, and the one way that it is packed."""
