"""Collaborative filtering that needs no tuning."""

from importlib import import_module
from typing import TYPE_CHECKING

from cofi_rs._core import __version__, set_simd_level, simd_level, simd_levels

if TYPE_CHECKING:
    from cofi_rs import datasets, reference
    from cofi_rs.course import compute_error, cost_and_gradient, normalize_ratings, prepare_ratings
    from cofi_rs.data import Interactions, folds, read, split
    from cofi_rs.evaluation import (
        compare_evaluations,
        cross_validate,
        evaluate,
        evaluate_recommendations,
    )
    from cofi_rs.models import (
        BinaryModel,
        ImplicitModel,
        Model,
        NotFittedError,
        RatingModel,
        RepeatedPairsWarning,
        UnknownIdWarning,
        load,
    )
    from cofi_rs.state.model_file import ModelFileError

__all__ = [
    "BinaryModel",
    "ImplicitModel",
    "Interactions",
    "Model",
    "ModelFileError",
    "NotFittedError",
    "RatingModel",
    "RepeatedPairsWarning",
    "UnknownIdWarning",
    "__version__",
    "compare_evaluations",
    "compute_error",
    "cost_and_gradient",
    "cross_validate",
    "datasets",
    "evaluate",
    "evaluate_recommendations",
    "folds",
    "load",
    "normalize_ratings",
    "prepare_ratings",
    "read",
    "reference",
    "set_simd_level",
    "simd_level",
    "simd_levels",
    "split",
]

_SUBMODULES = (
    "cluster",
    "data",
    "datasets",
    "errors",
    "evaluation",
    "models",
    "plots",
    "reference",
    "results",
)
_EXPORTING_MODULES = ("data", "course", "state.model_file", "models", "evaluation")

if not TYPE_CHECKING:  # Type checkers would accept any misspelled attribute.

    def __getattr__(name):
        """Import each submodule on first use, which keeps `import cofi_rs` fast."""
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        for module_name in _EXPORTING_MODULES if name in __all__ else ():
            if hasattr(module := import_module(f"{__name__}.{module_name}"), name):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
