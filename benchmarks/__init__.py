"""The cost of compiling and planning, beside stock KFP and Hera. Run by `make bench`."""
