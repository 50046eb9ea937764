"""The estimators. Each is a choice of likelihood on a shared life cycle."""
