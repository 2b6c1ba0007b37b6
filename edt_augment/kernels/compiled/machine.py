"""What the loops need and numba lacks: plain pointers, stack buffers and short vectors, in portable LLVM.

Nothing here checks bounds. Each function gets its arguments' types, and returns a signature and the code.
"""

# mypy: ignore-errors
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_WHITE = {types.uint8: 255.0, types.uint16: 65535.0, types.float32: 1.0}
_intrinsic = intrinsic(prefer_literal=True)


class Lanes(types.Type):
    """A few floats that the processor works on at once, such as the channels of two pixels."""

    def __init__(self, count):
        self.count = count
        super().__init__(f"Lanes({count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager, kind):
        super().__init__(manager, kind, ir.VectorType(_FLOAT, kind.count))


@_intrinsic
def item(_, array, index):
    """A pointer to the first number of `array[index]`."""

    def code(context, builder, signature, values):
        fields = context.make_array(array)(context, builder, values[0])
        offset = builder.mul(values[1], builder.extract_value(fields.strides, 0))
        return cgutils.pointer_add(builder, fields.data, offset)

    return types.CPointer(array.dtype)(array, types.intp), code


@_intrinsic
def stack(_, dtype, count):
    """A pointer to room for `count` numbers, until the loop returns."""

    def code(context, builder, signature, values):
        return cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), count.literal_value)

    return types.CPointer(dtype.dtype)(dtype, count), code


@_intrinsic
def white(_, pointer):
    """The value of white in the numbers pointed to."""
    return types.float32(pointer), lambda *_: _FLOAT(_WHITE[pointer.dtype])


@_intrinsic
def clip(_, value, low, high):
    """A float32 within the limits. NaN gives `low`, so the result is safe as an index."""
    return types.float32(*[types.float32] * 3), lambda _, builder, __, values: _clip(builder, *values)


@_intrinsic
def put(_, pointer, index, level):
    """Store a level, held between black and white, and rounded if the image holds integers."""

    def code(context, builder, signature, values):
        value = _clip(builder, values[2], _FLOAT(0), _FLOAT(_WHITE[pointer.dtype]))
        if pointer.dtype != types.float32:
            value = builder.fptosi(builder.fadd(value, _FLOAT(0.5)), _INT)
            value = builder.trunc(value, context.get_data_type(pointer.dtype))
        builder.store(value, builder.gep(values[0], [values[1]]))

    return types.void(pointer, types.intp, types.float32), code


@_intrinsic
def load(_, pointer, index, count):
    """`count` numbers from `index` on, as lanes."""
    lanes = count.literal_value

    def code(context, builder, signature, values):
        kind = ir.VectorType(context.get_data_type(pointer.dtype), lanes)
        vector = builder.load(
            builder.bitcast(builder.gep(values[0], [values[1]]), kind.as_pointer()), align=1
        )
        return (
            vector if pointer.dtype == types.float32 else builder.uitofp(vector, ir.VectorType(_FLOAT, lanes))
        )

    return Lanes(lanes)(pointer, types.intp, count), code


@_intrinsic
def store(_, pointer, index, lanes):
    """Write lanes to floats, from `index` on."""

    def code(context, builder, signature, values):
        address = builder.bitcast(builder.gep(values[0], [values[1]]), values[2].type.as_pointer())
        builder.store(values[2], address, align=1)

    return types.void(pointer, types.intp, lanes), code


@_intrinsic
def part(_, lanes, start, count):
    """`count` lanes from `start` on. Past the end, the last is repeated."""
    picks = [min(start.literal_value + lane, lanes.count - 1) for lane in range(count.literal_value)]
    return Lanes(len(picks))(lanes, start, count), lambda _, builder, __, values: _pick(
        builder, values[0], picks
    )


@_intrinsic
def blend(_, first, second, share):
    """The lanes that lie `share` of the way from `first` to `second`."""

    def code(context, builder, signature, values):
        shares = _pick(builder, builder.insert_element(values[0], values[2], _INT(0)), [0] * first.count)
        rise = builder.fmul(builder.fsub(values[1], values[0]), shares, flags=["contract"])
        return builder.fadd(values[0], rise, flags=["contract"])

    return first(first, first, types.float32), code


def _clip(builder, value, low, high):
    value = builder.select(builder.fcmp_ordered(">", value, low), value, low)
    return builder.select(builder.fcmp_ordered("<", value, high), value, high)


def _pick(builder, vector, picks):
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(picks)), picks))
