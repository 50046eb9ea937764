"""The steps of a fit, which `steps` lists in order. Each returns a new value.

Some terms are used throughout:

A *member* is one of the networks that train side by side, each on its own rows. The
*kept* members form the final model. The others only validate: each holds out one fold
of the rows, so the code calls these networks the *folds*.

A *unit* is a set of rows that are held out together, such as a group.

A *chunk* is the table of one call to ``partial_fit``, and a *stream* is a series of
them.

The *regression* is the penalised additive model that the network is blended with. The
*linear predictors*, which ``n_predictors`` counts, are the outputs that it models: the
logits and the locations. A `Predictor` is something else: the object that computes a
model's outputs from its inputs.

A *level* is a category of a column. If a column has too many for one-hot inputs, the
regression estimates an *effect* for each, which the network gets as an input.
"""
