"""From a user's X, y and groups to checked arrays, and from those to inputs.

``Schema`` reads a table as a numeric matrix, one column for each of the table's.
``Encoder`` then turns any rows of that matrix into scaled, one-hot inputs.
"""
