"""A formula as the text that an engine evaluates in the run: Argo's expressions, or CEL."""
