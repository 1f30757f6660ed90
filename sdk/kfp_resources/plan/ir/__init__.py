"""How KFP 2's open-source backend reads the IR."""
