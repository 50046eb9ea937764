"""Working inside and around scikit-learn's pipelines, searches and routing."""
