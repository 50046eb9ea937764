"""The steps of a fit: read, split, plan, train and calibrate. Each returns a value."""
