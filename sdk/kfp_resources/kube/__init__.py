"""The Kubernetes client. It also runs inside pods, where it uses the standard library alone."""
