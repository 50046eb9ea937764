"""A penalised additive regression, which works with any likelihood's gradient.

``sample`` chooses the rows, ``design`` builds the design matrix, and ``objective``
defines and minimises the penalised loss. ``posterior`` is its Laplace approximation,
with which ``solver`` sets the penalties. ``kernel``, ``exposure``, ``monotone`` and
``levels`` each handle one kind of term. ``additive``, ``fit`` and ``uncertainty`` run
these steps for a fit. All of it runs on the CPU, in float64.

A *predictor* is an output that depends on X: a logit or a location. The other outputs,
such as scales, are *constants*. A *level effect* is the random effect of one level of a
categorical column that has many levels.
"""
