"""From a user's table to the network's inputs, in two steps.

``Schema`` reads a table as a numeric matrix, one column for each of the table's.
``Encoder`` then turns any rows of that matrix into scaled, one-hot inputs.
"""

from sklearn_mlp_mdn._inputs.encoder import Encoder
from sklearn_mlp_mdn._inputs.schema import Schema
from sklearn_mlp_mdn._inputs.tables import is_out_of_core, read_table, take_rows

__all__ = ["Encoder", "Schema", "is_out_of_core", "read_table", "take_rows"]
