"""Compile time, memory and package size, beside stock KFP and Hera. Run by `make bench`."""
