"""Meta-estimators, and support for pipelines, searches and metadata routing."""
