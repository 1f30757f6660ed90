"""What the adapters `kfp1` and `kfp2` share, and the choice between them."""
