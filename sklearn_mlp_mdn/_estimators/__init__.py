"""The scikit-learn estimators. They share one life cycle, and differ in likelihood."""
