"""What a fit found, and how sure it is.

Each function takes any of the four fitted estimators, also inside a pipeline, a search
or a wrapper.
"""

from sklearn_mlp_mdn.inspection._draws import mean_draws
from sklearn_mlp_mdn.inspection._effect import Effect, effect
from sklearn_mlp_mdn.inspection._summary import Summary, summary
from sklearn_mlp_mdn.inspection._unfamiliarity import unfamiliarity

__all__ = ["Effect", "Summary", "effect", "mean_draws", "summary", "unfamiliarity"]
