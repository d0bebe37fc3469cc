"""What the machine needs in vector registers, and Numba does not put there by itself."""

import math
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

_inlined = register_jitable(error_model="numpy", fastmath={"contract"}, forceinline=True)

_LOG2_E = 1 / math.log(2)
# ln 2 in two parts, of which the first has so few bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6
_TAYLOR = tuple(1 / math.factorial(n) for n in range(13, 0, -1))


@_inlined
def _split(x: float) -> tuple[float, float]:
    """A power of two s and a small r, with exp(x) = s (1 + r)."""
    n = np.rint(x * _LOG2_E)
    rest, r = x - n * _LN2_HIGH - n * _LN2_LOW, 0.0
    for coefficient in _TAYLOR:
        r = (r + coefficient) * rest
    # Adding 2 ** 52 leaves a whole number in the lowest bits.
    bits = np.float64(n + (2.0**52 + 1023)).view(np.int64) << 52
    return np.int64(bits).view(np.float64), r


@_inlined
def exp(x: float) -> float:
    """Within a few units of rounding, but zero below -708 and infinite above 709."""
    scale, r = _split(x)
    return 0.0 if x < -708 else np.inf if x > 709 else scale + scale * r


@_inlined
def tanh(x: float) -> float:
    scale, r = _split(2 * x)
    grown = scale * r + (scale - 1)
    return -1.0 if x < -20 else 1.0 if x > 20 else grown / (grown + 2)


@intrinsic(prefer_literal=True)
def product(_typing: Any, w: Any, weights: Any, code: Any, at: Any, rows: Any, panel: Any) -> Any:
    """Multiply some rows of `w` by one panel of weights, as the instruction at `at` says."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        memory, matrix, instructions, start = args[:4]
        vector = ir.VectorType(context.get_data_type(w.dtype), panel.literal_value)
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), vector.count), None)

        def field(number: int) -> Any:
            return builder.load(builder.gep(instructions, [builder.add(start, start.type(number))]))

        def vectors_at(base: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(base, [offset]), vector.as_pointer())

        sources = [builder.gep(memory, [field(3 + row)]) for row in range(rows.literal_value)]
        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in sources]
        lines, flags = vectors_at(matrix, field(7)), ("contract",)
        with cgutils.for_range(builder, field(1)) as inner:
            line = builder.load(builder.gep(lines, [inner.index]), align=4)
            for source, total in zip(sources, totals, strict=True):
                entry = builder.load(builder.gep(source, [inner.index]))
                spread = builder.insert_element(vector(None), entry, ir.IntType(32)(0))
                spread = builder.shuffle_vector(spread, spread, first_lane)
                term = builder.fmul(spread, line, flags=flags)
                builder.store(builder.fadd(builder.load(total), term, flags=flags), total)
        for row, total in enumerate(totals):
            place = builder.add(field(2), builder.mul(field(8), start.type(row)))
            builder.store(builder.load(total), vectors_at(memory, place), align=4)

    return types.void(w, weights, code, types.int64, rows, panel), generate


@intrinsic
def execute(_typing: Any, entry: Any, memory: Any) -> Any:
    """Run a machine's program once. Through its address, one compiled driver serves them all."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        numbers, cells = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args, args, strict=True)
        )
        word = ir.IntType(64)
        address, *rest = (builder.load(builder.gep(numbers, [word(i)])) for i in range(5))
        kind = ir.FunctionType(ir.VoidType(), [cells.type, *[word] * 4])
        builder.call(builder.inttoptr(address, kind.as_pointer()), [cells, *rest])

    return types.void(entry, memory), generate
