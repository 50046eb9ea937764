"""What only models saved in an earlier format need. Only loading imports it."""
