"""Sizes as the text that Argo evaluates. Plain data in, text out; nothing here imports kfp."""
