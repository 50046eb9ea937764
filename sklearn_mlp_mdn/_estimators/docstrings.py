"""The text of the parameters and attributes that several estimators share."""

from textwrap import indent
from typing import TypeVar

T = TypeVar("T", bound=type)

_SECTIONS = {
    "shared_parameters": """
hidden_layer_sizes : sequence of int, default=(64, 128)
    The width of each hidden layer. ``()`` gives a linear model. This is the one
    parameter that may be given by position.
activation : {"relu", "tanh", "logistic", "gelu", "silu", "identity"}, default="silu"
    The hidden layers' activation. The output layer has none.
dropout : float or "auto", default="auto"
    The share of each hidden layer's units that is dropped in training. "auto" drops
    more the noisier y is, and none in the last hidden layer or in a textbook MLP.
normalization : {"layer", "batch"} or None, default=None
    Normalisation before each activation.
residual : bool, default=False
    Whether a hidden layer as wide as its input adds that input to its output.
feature_embedding : {"auto", "periodic"} or None, default="auto"
    "periodic" adds learned curves, made of sines and cosines, of each continuous
    input, and multiplies every input by a learned gate. "auto" does so unless the
    network is affine, and leaves the curves out of a very wide table. Both also
    enable the regression to blend with, and predictions that widen away from the
    training rows. None gives a textbook MLP, with none of these.
blend_regression : bool or "auto", default="auto"
    Whether the prediction blends the network with a penalised regression, in shares
    that are chosen on held-out rows. False gives the network alone, still validated
    and calibrated. "auto" is True, except with `pretrained`, with
    ``early_stopping=False``, or for a textbook or affine network. In the last three
    cases True raises an error.
monotonic_cst : array-like of shape (n_features,) or dict, default=None
    1 or -1 for a numeric column with which y may only rise or only fall, else 0; or
    a dict of those by column name. The constraint holds for every quantile of y, or
    for the second class's probability, at any values of all the columns.
n_members : int, default=1
    The number of networks in the ensemble. They train together, each with its own
    initial weights and order of rows. The prediction is the mean of their
    densities.
solver : {"auto", "adam", "soap"}, default="auto"
    "adam" is AdamW. "soap" is AdamW in the eigenbasis of each layer's gradients,
    and needs fewer steps. "auto" is "soap", except that it is "adam" for a textbook
    MLP, with no hidden layer, for under 20 independent rows and in `partial_fit`.
max_iter : int or "auto", default="auto"
    The maximum number of epochs. The learning rate decays to zero over this many.
    "auto" depends on the number of rows.
batch_size : int or "auto", default="auto"
    The maximum number of rows in a batch. "auto" depends on the number of rows.
learning_rate_init : float or "auto", default="auto"
    The peak learning rate. "auto" is 0.005 for Adam; for SOAP it is 0.01, or 0.018 in
    the classifier.
weight_decay : float or "auto", default="auto"
    The decoupled weight decay of the weight matrices. "auto" is greater the noisier
    y is; it is 0.01 for a textbook MLP and in `partial_fit`.
alpha : float, default=0.0
    The L2 penalty of scikit-learn's MLP, in addition to `weight_decay`: half of
    `alpha` times the sum of the layers' squared weights, divided by the batch size.
    As there, ``batch_size="auto"`` counts as at most 200 rows.
early_stopping : bool, default=True
    Whether to hold rows out, keep the epoch that is best on them, and calibrate on
    them. With fewer than 20 independent rows none is held out, and the prediction
    is the regression's.
validation_fraction : float or "auto", default="auto"
    The share of rows to hold out, unless `fit` is given ``X_val``. "auto" depends
    on the number of rows or groups, and can be greater under
    ``validation_split="last"``.
validation_split : "last", splitter or None, default=None
    Which rows are held out for validation. None takes a random share, and never
    separates copies of a row, the rows of a group, or a run of correlated
    consecutive rows. "last" takes the final `validation_fraction` of the rows, for
    data in time order. Of a scikit-learn splitter the last `n_members` splits are
    used, in turn if it has fewer.
refit : bool or "auto", default="auto"
    Whether the final model trains on all the rows, ``X_val`` included. Other
    networks then train beside it and hold rows out, which sets its stopping epoch
    and its calibration. "auto" does so under 5,000 rows, unless you specify the
    validation rows or their share, or the network is a textbook MLP or very large.
n_iter_no_change : int or "auto", default="auto"
    Stop after this many epochs without an improvement of `tol`. "auto" is up to
    about a third of `max_iter`.
tol : float, default=1e-4
    The smallest absolute increase in the validation log-likelihood that counts as
    an improvement.
warm_start : bool, default=False
    Whether `fit` continues from the fitted weights, with scaling and classes fixed.
standardize : bool, default=True
    Whether to standardise X, and a regressor's y, inside the model. Results are in
    y's own units either way.
pretrained : Trunk, default=None
    Start from the hidden layers that another model's ``export_trunk()`` returned,
    with a new output layer. The trunk's input preprocessing, `hidden_layer_sizes`,
    `activation`, `normalization`, `residual` and `feature_embedding` replace this
    estimator's.
n_frozen_layers : int or "all", default=0
    How many of the pretrained hidden layers, counted from the input, stay fixed.
trunk_learning_rate_factor : float or "auto", default="auto"
    The hidden layers' learning rate, as a multiple of the output layer's. "auto" is
    1, or less for a `pretrained` trunk.
device : str or torch.device, default="cpu"
    Where to train and predict. "auto" takes a CUDA device if there is one.
callbacks : list of skorch callbacks, default=None
    Each fit uses shallow copies, which share the originals' writers, trials and lists.
    The copies are in ``net_.callbacks_``.
verbose : int, default=0
    If positive, show a progress bar with the losses.
random_state : int, RandomState instance or None, default=None
    Seeds the weights, the split, the order of rows and dropout. Pass an int for a
    repeatable model.
""",
    "regressor_parameters": """
target_transform : {"log", "log1p", "logit"} or None, default=None
    Model this function of y. Scores and predictions stay in y's own units.
target_support : "auto", "real", (lower, upper) or list of those, default="auto"
    The values that y can take. "auto" infers them from each target's training
    values: an unusually frequent value gets a point mass, and a target with a few
    recurring values gets a discrete prediction. An inferred bound is hard if the
    fit would otherwise expect several rows beyond it. Any other moves outwards in rows
    whose predicted mean approaches it. `MLPRegressor` uses only the bounds. A count
    family, `point_masses`, `target_resolution` or `exposure_column` switches the
    inference off. "real" allows any number. Given bounds are hard, and one may be
    infinite. A list has one entry for each target.
""",
    "regressor_attributes": """
target_support_ : object, or a tuple of d of them
    The inferred or given support, with the attributes ``lower``, ``upper``,
    ``step``, ``point_masses`` and ``levels``.
""",
    "density_parameters": """
covariance_type : {"auto", "diag", "lowrank", "full"}, default="auto"
    The covariance of several targets within a component. "auto" is "full" if there
    are enough rows, and otherwise "lowrank" with a rank that grows with their
    number; under `target_resolution` it is "diag". "full" takes up to 256 targets.
covariance_rank : int, default=1
    The number of shared factors of "lowrank", at most the number of targets.
family : {"gaussian", "student_t", "poisson", "negative_binomial"}, default="gaussian"
    The shape of a component. "student_t" learns degrees of freedom above 2, for
    outliers and heavy tails. The last two are for one column of counts, with a log
    link. Only "gaussian" takes a `target_transform`.
min_scale : float, default=1e-4
    The minimum of every component's scale, as a share of y's standard deviation.
target_resolution : float, default=None
    The step to which y is rounded, such as 1 for ratings. Training and scores then
    use the rounding interval's probability divided by its width; `predict_dist`
    stays the continuous distribution. Several rounded targets need
    ``covariance_type="diag"`` and ``family="gaussian"``.
point_masses : array-like of float, default=None
    Values of y with a probability of their own, such as ``[0]``, ``[0, 1]`` or a cap.
    They may lie outside the domain of `target_transform`. One that is the least or
    the greatest training target is also a bound: no probability lies beyond it.
exposure_column : str or int, default=None
    The name or position of a positive column of X that multiplies the mean, such as
    the time at risk: for counts, or for amounts under ``target_transform="log"``.
    It is not an input of the network. How the probability of a point mass at 0
    depends on it is estimated from the data.
""",
    "shared_attributes": """
net_ : skorch.NeuralNet
    The net that trained the model, with its ``history`` and ``module_``.
n_iter_ : int
    The epochs that the last call to `fit` or `partial_fit` ran.
loss_curve_ : list of float
    Each epoch's training loss, as a negative log-likelihood in y's units.
loss_ : float
    The last of them.
validation_scores_ : list of float or None
    Each epoch's validation score, in the units of `score`. For an ensemble it is
    the mean of the members' own scores.
best_validation_score_ : float or None
    The greatest of them. These are all scores of the network alone, before any
    blend with the regression; `inspection.summary` has the final model's score.
n_parameters_ : int
    The number of learned parameters, over all members.
n_layers_ : int
    The number of layers, counting the input and the output.
n_outputs_ : int
    The number of targets, labels or classes; 1 for two classes.
coefs_ : list of ndarray of shape (inputs, units)
    Each layer's weights, read-only, for the encoded and standardised inputs and
    targets. Only a single MLP with ``feature_embedding=None`` and plain layers has
    them.
intercepts_ : list of ndarray of shape (units,)
    Each layer's intercepts, likewise.
n_features_in_ : int
    The number of columns of X.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if X was a frame with string column names.
""",
}


def fill_docstring(cls: T) -> T:
    """Replace each ``{section}`` line of a class's docstring by the shared text."""
    if cls.__doc__:  # There is none under python -OO.
        for name, text in _SECTIONS.items():
            marker = f"{{{name}}}"
            # Python 3.13 removes a docstring's indentation; earlier versions keep it.
            margin = "    " if f"    {marker}" in cls.__doc__ else ""
            cls.__doc__ = cls.__doc__.replace(marker, indent(text, margin).strip())
    return cls
