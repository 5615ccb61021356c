"""The scikit-learn estimator protocol and the fitted attributes, without scikit-learn."""

from __future__ import annotations

import copy
import inspect
from typing import Any, Self

from cofi_rs.data.columns import Array
from cofi_rs.errors import Parameter
from cofi_rs.html_table import HtmlColumn, format_html_table
from cofi_rs.results.table import Table
from cofi_rs.results.text import format_printable
from cofi_rs.state.model_state import ModelState
from cofi_rs.validation import validate_thread_count


class NotFittedError(ValueError, AttributeError):
    """The model was used before `fit`."""


class Estimator:
    threads: int | None
    _state: ModelState | None = None

    @classmethod
    def _get_defaults(cls) -> dict[str, Any]:
        return {
            name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()
        }

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's keywords."""
        return {name: getattr(self, name) for name in self._get_defaults()}

    def set_params(self, **params: Any) -> Self:
        """Change keywords. Apart from `threads`, they take effect at the next `fit`."""
        if unknown_names := params.keys() - self._get_defaults().keys():
            raise ValueError(
                f"{type(self).__name__} has no keyword {min(unknown_names)!r}; it has "
                f"{', '.join(self._get_defaults())}"
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        arguments = ", ".join(map(str, self._get_non_default_params()))
        return f"{type(self).__name__}({arguments})"

    def _repr_html_(self) -> str:
        if (state := self._state) is None:
            return format_html_table([], ["Not fitted yet."], repr(self))
        properties = {
            "users": f"{len(state.users):,}",
            "items": f"{len(state.items):,}",
            "user-item pairs": f"{int(state.core.get_history_lengths('user').sum()):,}",
            "horizons": ", ".join(state.horizons),
            "item metadata": ", ".join(state.item_metadata.names) or "none",
        }
        columns = [
            HtmlColumn("fitted", list(properties), is_text=True),
            HtmlColumn("", list(properties.values()), is_text=True),
        ]
        settings = ", ".join(
            f"{name}={format_printable(value)}"
            for name, value in state.settings.items()
            if isinstance(value, str | int | float)
        )
        return format_html_table(columns, [f"Settings: {settings}"], repr(self))

    def _get_non_default_params(self) -> list[Parameter]:
        # Comparing `repr` also works for arrays, and distinguishes 0 from False.
        return [
            Parameter(name, getattr(self, name))
            for name, default in self._get_defaults().items()
            if repr(getattr(self, name)) != repr(default)
        ]

    def __sklearn_tags__(self) -> Any:
        # Only scikit-learn calls this, and its helpers reject a model without it.
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    @property
    def thread_count(self) -> int | None:
        """The validated `threads` keyword; None means all cores."""
        return validate_thread_count(self.threads)

    @property
    def state_(self) -> ModelState:
        """An immutable snapshot of the fitted model. Read it once for consistent results."""
        if (state := self._state) is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        return state

    @property
    def user_ids_(self) -> Array:
        """The user ids, in the order of `user_factors_`."""
        return self.state_.users.values

    @property
    def item_ids_(self) -> Array:
        """The item ids, in the order of `item_factors_`."""
        return self.state_.items.values

    @property
    def user_factors_(self) -> Array:
        """A read-only row for each user."""
        return self.state_.user_vectors

    @property
    def item_factors_(self) -> Array:
        """A read-only row for each item."""
        return self.state_.item_vectors

    @property
    def user_biases_(self) -> Array:
        """The user biases, including any mean that normalization subtracted."""
        return self.state_.core.get_biases("user")

    @property
    def item_biases_(self) -> Array:
        """The item biases, including any mean that normalization subtracted."""
        return self.state_.core.get_biases("item")

    @property
    def user_counts_(self) -> Array:
        """The number of items in each user's history."""
        return self.state_.core.get_history_lengths("user")

    @property
    def item_counts_(self) -> Array:
        """The number of users who have each item in their history."""
        return self.state_.core.get_history_lengths("item")

    @property
    def has_histories_(self) -> bool:
        """False after a fit on a cluster, until `set_histories` has attached those of all users."""
        return self.state_.core.has_histories

    @property
    def cost_history_(self) -> Array:
        """The cost after each iteration of the fit."""
        return self.state_.cost_history

    @property
    def settings_(self) -> dict[str, Any]:
        """The hyperparameters of the fit, including those that the solver chose."""
        return copy.deepcopy(self.state_.settings)

    @property
    def repeats_(self) -> int:
        """The number of rows that repeated a user and item within the fit or within an update."""
        return self.state_.duplicate_count

    @property
    def titles_(self) -> dict[Any, str]:
        """The title of each of the model's items that has one."""
        return self.state_.get_titles()

    @property
    def item_metadata_(self) -> Table:
        """The column `item` and one for each attribute, with None where an item lacks it."""
        state = self.state_
        return state.item_metadata.to_table(state.items)
