"""What the loops need and numba lacks: plain pointers, stack buffers and short vectors, in portable LLVM.

Nothing here checks bounds. Numba calls each intrinsic with a typing context and its arguments' *types*, and
gets a signature and a function that emits the code. A `count` or a `start` must be a compile-time constant.

A loop writes through `item`, since `jit` declares every array read-only, to compile one version for both.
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
    """A pointer to room for `count` numbers of a dtype, or of an array's, until the loop returns."""

    def code(context, builder, signature, values):
        room = cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), count.literal_value)
        room.align = 64
        return room

    return types.CPointer(dtype.dtype)(dtype, count), code


@_intrinsic
def white(_, pointer):
    """The value of white in the numbers pointed to."""
    return types.float32(pointer), lambda *_: _FLOAT(_WHITE[pointer.dtype])


@_intrinsic
def fetch(_, pointer, index):
    """`pointer[index]`, in a loop that must not be vectorised: look-ups are slower that way."""

    def code(context, builder, signature, values):
        # LLVM never gathers atomic loads into a vector, and this weakest kind is a plain load.
        address = builder.gep(values[0], [values[1]])
        return builder.load_atomic(address, "monotonic", pointer.dtype.bitwidth // 8)

    return pointer.dtype(pointer, types.intp), code


@_intrinsic
def load(_, pointer, index, count):
    """`count` numbers from `index` on, as lanes."""
    floats = ir.VectorType(_FLOAT, count.literal_value)

    def code(context, builder, signature, values):
        kind = ir.VectorType(context.get_data_type(pointer.dtype), floats.count)
        vector = builder.load(_address(builder, *values[:2], kind), align=1)
        return vector if kind == floats else builder.uitofp(vector, floats)

    return Lanes(floats.count)(pointer, types.intp, count), code


@_intrinsic
def copy_word(_, words, index, pointer, start):
    """Copy the eight bytes from `pointer[start]` on to `words[index]`."""

    def code(context, builder, signature, values):
        word = builder.load(_address(builder, *values[2:], ir.IntType(64)), align=1)
        builder.store(word, _address(builder, *values[:2], word.type), align=1)

    return types.void(words, types.intp, pointer, types.intp), code


@_intrinsic
def part(_, lanes, start, count):
    """`count` lanes from `start` on."""
    picks = list(range(start.literal_value, start.literal_value + count.literal_value))

    def code(context, builder, signature, values):
        return _pick(builder, values[0], picks)

    return Lanes(len(picks))(lanes, start, count), code


def _writer(convert):
    def write(_, pointer, index, levels):
        def code(context, builder, signature, values):
            value = convert(builder, values[2], pointer.dtype)
            if pointer.dtype != types.float32:
                value = builder.trunc(value, _like(value, context.get_data_type(pointer.dtype)))
            builder.store(value, _address(builder, *values[:2], value.type), align=1)

        return types.void(pointer, types.intp, *_floats(levels)), code

    return _intrinsic(write)


def _rounded(builder, value, dtype):
    if dtype == types.float32:
        return value
    # The sum's last bits are the nearest integer. The flag keeps it from being reordered.
    total = builder.fadd(value, _like(value, _FLOAT)(2.0**23), flags=["contract"])
    return builder.bitcast(total, _like(value, _INT))


def _saturated(builder, value, dtype):
    floats, integers, top = _like(value, _FLOAT), _like(value, _INT), _WHITE[dtype]
    if dtype == types.float32:
        return _clip(builder, value, floats(0.0), floats(top))
    value = builder.select(builder.fcmp_ordered("<", value, floats(top)), value, floats(top))
    value = builder.fptosi(builder.fadd(value, floats(0.5)), integers)
    # Limits on integers cost nothing, since the processor applies them as it packs.
    for sign, limit in ((">", integers(0)), ("<", integers(int(top)))):
        value = builder.select(builder.icmp_signed(sign, value, limit), value, limit)
    return value


# Both write a level or lanes of them from `index` on, rounded if the image holds integers. `put` first holds
# them between black and white.
store, put = _writer(_rounded), _writer(_saturated)


def _arithmetic(formula):
    def operation(_, first, second, third):
        def code(context, builder, signature, values):
            return formula(builder, *(_spread(builder, value, values[0]) for value in values))

        kinds = _floats(first, second, third)
        return kinds[0](*kinds), code

    return _intrinsic(operation)


def _clip(builder, value, low, high):
    value = builder.select(builder.fcmp_ordered(">", value, low), value, low)
    return builder.select(builder.fcmp_ordered("<", value, high), value, high)


def _fma(builder, value, factor, term):
    return builder.fadd(builder.fmul(value, factor, flags=["contract"]), term, flags=["contract", "nsz"])


def _blend(builder, first, second, share):
    return _fma(builder, builder.fsub(second, first), share, first)


# Each works in float32, on numbers or on lanes. If the first is lanes, a later number stands in every lane.
# `fma` multiplies the first two and adds the third. `clip` makes NaN its lower limit, for safe indices.
clip, fma, blend = map(_arithmetic, (_clip, _fma, _blend))


def _address(builder, pointer, index, kind):
    return builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer())


def _floats(*kinds):
    return [kind if isinstance(kind, Lanes) else types.float32 for kind in kinds]


def _like(value, element):
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def _spread(builder, value, like):
    """A number in each of the lanes of `like`."""
    if value.type == like.type:
        return value
    return _pick(builder, builder.insert_element(like, value, _INT(0)), [0] * like.type.count)


def _pick(builder, vector, picks):
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(picks)), picks))
