"""The saved parts that only models of earlier formats have."""

from sklearn_mlp_mdn._legacy.familiarity import Format4Familiarity
from sklearn_mlp_mdn._legacy.hashed_split import HashedSplit
from sklearn_mlp_mdn._legacy.model import Format4Model
from sklearn_mlp_mdn._legacy.predictor import Continuation, Mixing
from sklearn_mlp_mdn._legacy.regression import Format4Terms
from sklearn_mlp_mdn._legacy.shape import Format4Shape
from sklearn_mlp_mdn._legacy.unmixed import Format1Architecture
from sklearn_mlp_mdn._model.saving import PARTS, Part

LEGACY_PARTS = {
    "sides": Part(HashedSplit, "seen held"),
    "format_1_architecture": Part(Format1Architecture, PARTS["architecture"].keys),
    "format_4_terms": Part(Format4Terms, f"{PARTS['terms'].keys} degree"),
    "mixing": Part(Mixing, "share unit mean_share shift"),
    "continuation": Part(Continuation, "growth limit follows_trend slows"),
    "format_4_familiarity": Part(
        Format4Familiarity,
        "inputs center factors frequencies of_waves of_inputs quantiles",
    ),
    "format_4_model": Part(
        Format4Model,
        f"{PARTS['model'].keys} mixing beyond relevance center trained trained_mixing",
    ),
    "format_4_shape": Part(Format4Shape, f"{PARTS['shape'].keys} crowding tail"),
}
