"""Jacobian products by central differences in float64, for maps that cannot be recorded."""

from collections.abc import Callable

import torch
from torch import Tensor

from eoc.core.errors import EocError
from eoc.probe.differences import central_difference

# Relative to the state. The second suits a map that rounds to float32 where we cannot reach,
# and the third a map that stretches very fast.
_SPACINGS = (1e-6, 3e-3, 1e-10)
_AGREEMENT = 2e-3
# Nothing is known of such a map's inside, so assume hidden layers this many times the state.
_ASSUMED_WIDTH = 64


class Differences:
    """The same interface as `Replay`, for any function of float64 states."""

    method = "finite differences"

    def __init__(
        self, function: Callable[..., Tensor], x: Tensor, given: tuple[Tensor, ...], obstacle: str
    ) -> None:
        self._function = function
        self.footprint = _ASSUMED_WIDTH * x.numel()
        self.work = self.footprint * _ASSUMED_WIDTH
        self._scale = float(x.abs().max()) or 1.0
        self._spacing = self._trusted_spacing(x, given, obstacle)

    def step(self, x: Tensor, *given: Tensor) -> Tensor:
        return self._function(x.double(), *given).to(x.dtype)

    def jvp(self, x: Tensor, tangents: Tensor, *given: Tensor) -> tuple[Tensor, Tensor]:
        slopes = [self._slope(x, tangent, given, self._spacing) for tangent in tangents]
        return self.step(x, *given), torch.stack(slopes).to(x.dtype)

    def _slope(self, x: Tensor, v: Tensor, given: tuple[Tensor, ...], spacing: float) -> Tensor:
        x, v = x.double(), v.double()
        reach = spacing * x.abs().amax(1, keepdim=True).clamp(min=min(self._scale, 1.0))
        h = reach / v.abs().amax(1, keepdim=True).clamp(min=1e-200)
        return central_difference(lambda x: [self._function(x, *given)], [x], [v], h)[0]

    def _trusted_spacing(self, x: Tensor, given: tuple[Tensor, ...], obstacle: str) -> float:
        """The first spacing whose slopes do not change when it is narrowed."""
        # Away from x itself, which users often put on a kink.
        direction = torch.arange(1, x.numel() + 1, device=x.device).sin().view_as(x)
        x = x.double() + 0.01 * self._scale * direction * (x != 0)
        flat = True
        for spacing in _SPACINGS:
            wide, narrow = (self._slope(x, direction, given, spacing * s) for s in (1, 0.37))
            disagreement = (wide - narrow).norm(dim=1) / wide.norm(dim=1)
            if disagreement.nanmedian() < _AGREEMENT:
                return spacing
            flat = flat and not wide.nan_to_num().any()
        if flat:
            return _SPACINGS[0]
        raise EocError(
            f"f cannot be differentiated: {obstacle}, and its finite differences do not converge. "
            "Write it in torch operations, with torch.where in place of branches."
        )
