"""A penalised additive regression, fitted by a likelihood's own gradient.

``design`` turns inputs into columns in groups, ``objective`` gives the penalised loss,
``solver`` minimises it and sets the penalties, and ``levels`` cross-fits the effects of
many levels. All of it runs on the CPU, in float64.
"""
