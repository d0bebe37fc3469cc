"""What an estimator is."""

import dataclasses
from typing import Any, ClassVar

from numpy.random import Generator

from eoc.info.result import Information, LayerInformation
from eoc.info.variables import Classes, Values, Variable


@dataclasses.dataclass(frozen=True, repr=False)
class Estimator:
    """A method and its settings. Subclass it as a frozen dataclass with `repr=False`.

    Override the quantities that the method defines; the others stay None. Build each result with
    `eoc.info.verdict.judged`, and draw random numbers only from `random`.
    """

    # Set it where rows are drawn by position. They then come in an order of their own.
    draws_rows: ClassVar[bool] = False

    @property
    def symmetric(self) -> bool:
        """Whether numeric x and y may be exchanged. It counts only with `draws_rows`."""
        return True

    def about_classes(self, x: Values, y: Classes, random: Generator) -> Information | None:
        """I(X;Y) for discrete Y."""
        return None

    def about_values(self, x: Values, y: Values, random: Generator) -> Information | None:
        """I(X;Y) for numeric Y."""
        return None

    def about_input(
        self, hidden: Values, inputs: Values | None, random: Generator
    ) -> Information | None:
        """I(X;M) for a layer M of a network with input X. Only `layer` calls it."""
        return None if inputs is None else self.about_values(hidden, inputs, random)

    def about(self, x: Values, y: Variable, random: Generator) -> Information | None:
        """I(X;Y) for either kind of Y."""
        if isinstance(y, Classes):
            return self.about_classes(x, y, random)
        return self.about_values(x, y, random)

    def layer(
        self, hidden: Values, labels: Variable | None, inputs: Values | None, random: Generator
    ) -> LayerInformation:
        """Both quantities of a layer. Override it where they can share work."""
        label = None if labels is None else self.about(hidden, labels, random)
        return LayerInformation(self.about_input(hidden, inputs, random), label)

    def _settle(self, **checked: Any) -> None:
        """Store checked settings, from `__post_init__`."""
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        settings = ((field.name, getattr(self, field.name)) for field in dataclasses.fields(self))
        shown = (
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value!r}"
            for name, value in settings
            if value is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"
