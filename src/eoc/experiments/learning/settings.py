"""All that fixes a training job. The same models check a sweep file."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]


def _added(default: Any) -> Any:
    """A field that is stored only when set, so that folders from before it still match."""
    return Field(default, exclude_if=lambda value: value == default)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Recipe(Settings):
    """How to train. The defaults are Feng, Zhang and Lai's for their MLPs and CNNs.

    The rate rises from zero over the first `warmup` of the steps and falls to zero over the last
    `cooldown`. Weight decay spares biases and normalisation, and is coupled except with "adamw".
    `shift` is in pixels and `rotation` in degrees. `validation` training images are held out, and
    `limit` keeps only so many of the rest, and of the test set.

    `decayed` confines the decay to the parameters whose names match one of its shell patterns.
    With a `precision` of "bfloat16", steps run under autocast where the device computes in it;
    weights, evaluation and measurements stay in float32. `interim_test` evaluates every epoch but
    the last on only so many test images.
    """

    epochs: Annotated[int, Field(ge=0, le=100_000)] = 10
    batch_size: Count = 32
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    learning_rate: Positive = 1e-3
    epsilon: Positive = 1e-7
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: Amount = 0.0
    warmup: Share = 0.0
    cooldown: Share = 0.0
    pixels: Literal["unit", "centred", "standardised"] = "unit"
    shift: Amount = 0.0
    rotation: Amount = 0.0
    flip: bool = False
    validation: Annotated[int, Field(ge=0)] = 0
    limit: Count | None = None
    decayed: list[str] | None = _added(None)
    precision: Literal["float32", "bfloat16"] = _added("float32")
    interim_test: Count | None = _added(None)


class Start(Settings):
    """The weights to start from: as "built", Glorot's or He's, or one of the three of `init_`.

    `weight_var_factor` then multiplies every weight matrix's variance, to step off the edge.
    """

    weights: Literal["built", "glorot", "he", "auto", "orthogonal", "gaussian"] = "built"
    q_star: Positive | None = None
    weight_var_factor: Positive = 1.0

    @property
    def by_init(self) -> bool:
        return self.weights in ("auto", "orthogonal", "gaussian")

    @model_validator(mode="after")
    def _q_star_is_used(self) -> Self:
        if self.q_star is not None and not self.by_init:
            raise ValueError("q_star needs weights of 'auto', 'orthogonal' or 'gaussian'")
        return self


class Training(Settings):
    """`architecture` is a built-in name or a factory, and is called with `arguments`.

    `measure` maps the name of each measurement to its options.
    """

    data: str
    architecture: str
    arguments: dict[str, Any] = {}
    init: Start = Start()
    recipe: Recipe = Recipe()
    measure: dict[str, dict[str, Any]] = {}
    seed: Annotated[int, Field(ge=0)] = 0
