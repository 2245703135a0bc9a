"""Seeded linalg programs, each with its inputs and the results that NumPy gives.

Values are small whole numbers, so every order of summation gives the same bits.
"""

import string
from dataclasses import dataclass

import numpy as np

SIZES = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 23, 32, 33, 48, 64, 65, 96, 128)
MOST_ELEMENTS = 12_000
BINARY = {"addf": np.add, "subf": np.subtract, "maximumf": np.maximum, "minimumf": np.minimum}
NEUTRAL = {"addf": 0.0, "maximumf": -1e9, "minimumf": 1e9}


@dataclass(frozen=True)
class Size:
    count: int
    name: str = ""  # of its value, if it is dynamic


@dataclass
class Value:
    name: str
    sizes: tuple
    array: np.ndarray
    element: str = "f32"

    @property
    def type(self):
        return tensor_type(self.sizes, self.element)


def tensor_type(sizes, element="f32"):
    return f"tensor<{''.join(('?' if size.name else str(size.count)) + 'x' for size in sizes)}{element}>"


def counts(sizes):
    return [size.count for size in sizes]


class Program:
    """A chain of steps. Each takes the last value, and may take earlier ones or new arguments."""

    def __init__(self, seed):
        self.name = f"p{seed}"
        self.random = np.random.default_rng(seed)
        self.lines, self.arguments, self.steps, self.names = [], [], [], 0
        value = self.argument(self.first_sizes())
        if self.random.random() < 0.25:
            value = self.make_dynamic(value)
        values = [value]
        for _ in range(self.random.integers(1, 5)):
            step = self.pick(STEPS)
            if (made := step(self, values[-1])) is not None:
                self.steps.append(step.__name__)
                values.append(made)
            if np.abs(values[-1].array).max() > 1000:  # one more step could leave the whole numbers of f32
                break
        self.results = values[-2:] if len(values) > 2 and self.random.random() < 0.2 else values[-1:]

    @property
    def text(self):
        arguments = ", ".join(f"{value.name}: {value.type}" for value in self.arguments)
        names, types = (", ".join(getattr(value, part) for value in self.results) for part in ("name", "type"))
        body = "\n".join(self.lines)
        return f"func.func @{self.name}({arguments}) -> ({types}) {{\n{body}\nreturn {names} : {types}\n}}\n"

    def is_right(self, module):
        found = module[self.name](*(value.array for value in self.arguments))
        found = found if isinstance(found, tuple) else (found,)
        return all(np.array_equal(array, value.array) for array, value in zip(found, self.results, strict=True))

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def first_sizes(self):
        while True:
            sizes = [Size(self.pick(SIZES)) for _ in range(self.pick((1, 2, 2, 2, 3, 3, 4)))]
            if np.prod(counts(sizes)) <= MOST_ELEMENTS:
                return sizes

    def make_dynamic(self, value):
        sizes = [Size(s.count, f"%d{n}" * (self.random.random() < 0.6)) for n, s in enumerate(value.sizes)]
        value.sizes = tuple(sizes)
        for axis, size in enumerate(sizes):
            if size.name:
                index = self.emit(f"arith.constant {axis} : index")
                self.lines.append(f"{size.name} = tensor.dim {value.name}, {index} : {value.type}")
        return value

    def argument(self, sizes, element="f32", low=-3, high=4):
        array = self.random.integers(low, high, counts(sizes)).astype(DTYPES[element])
        self.arguments.append(Value(f"%a{len(self.arguments)}", tuple(sizes), array, element))
        return self.arguments[-1]

    def emit(self, text):
        self.names += 1
        self.lines.append(f"%v{self.names} = {text}")
        return f"%v{self.names}"

    def empty(self, sizes, element="f32"):
        dynamic = ", ".join(size.name for size in sizes if size.name)
        return self.emit(f"tensor.empty({dynamic}) : {tensor_type(sizes, element)}")

    def filled(self, sizes, number, element="f32"):
        kind, scalar = tensor_type(sizes, element), self.emit(f"arith.constant {number} : {element}")
        return self.emit(f"linalg.fill ins({scalar} : {element}) outs({self.empty(sizes, element)} : {kind}) -> {kind}")

    def generic(self, loops, inputs, out_axes, body, array, element="f32", init=None):
        """`inputs` pairs values with their loops, or sums of loops. The body takes %x0, %x1… and %out, and sets %y."""
        sizes = tuple(loops[axis] for axis in out_axes)
        kind, init = tensor_type(sizes, element), init or self.empty(sizes, element)
        maps = ", ".join(index_map(len(loops), axes) for axes in (*(axes for _, axes in inputs), out_axes))
        kinds = ", ".join('"parallel"' if axis in out_axes else '"reduction"' for axis in range(len(loops)))
        names, types = (", ".join(getattr(value, part) for value, _ in inputs) for part in ("name", "type"))
        scalars = "".join(f"%x{n}: {value.element}, " for n, (value, _) in enumerate(inputs))
        name = self.emit(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} ins({names} : {types}) "
            f"outs({init} : {kind}) {{\n^bb0({scalars}%out: {element}):\n{body}\n"
            f"linalg.yield %y : {element}\n}} -> {kind}"
        )
        return Value(name, sizes, np.asarray(array, DTYPES[element]), element)

    def some_axes(self, rank, least=0):
        return [int(axis) for axis in self.random.permutation(rank)[: self.random.integers(least, rank + 1)]]

    def static_axis(self, x):
        axes = [axis for axis, size in enumerate(x.sizes) if not size.name]
        return self.pick(axes) if axes else None


DTYPES = {"f32": np.float32, "f16": np.float16, "i64": np.int64, "i32": np.int32, "i8": np.int8, "i1": np.bool_}


def index_map(rank, axes):
    terms = (" + ".join(f"d{loop}" for loop in np.atleast_1d(axis)) for axis in axes)
    return f"affine_map<({', '.join(f'd{loop}' for loop in range(rank))}) -> ({', '.join(terms)})>"


def spread(array, axes, rank):
    """An array that `axes` index, as one that broadcasts over all the loops."""
    return np.expand_dims(array.transpose(np.argsort(axes)), [axis for axis in range(rank) if axis not in axes])


def combine(p, x, other, axes):
    name, rank = p.pick(list(BINARY)), len(x.sizes)
    array = BINARY[name](x.array, spread(other.array, axes, rank))
    inputs = [(x, range(rank)), (other, axes)]
    return p.generic(x.sizes, inputs, range(rank), f"%y = arith.{name} %x0, %x1 : f32", array)


def elementwise(p, x):
    axes = p.some_axes(len(x.sizes))
    return combine(p, x, p.argument([x.sizes[axis] for axis in axes]), axes)


def transpose(p, x):
    order = p.some_axes(len(x.sizes), len(x.sizes))
    return p.generic(x.sizes, [(x, range(len(order)))], order, "%y = arith.negf %x0 : f32", -x.array.transpose(order))


def reduced(p, x):
    rank, name = len(x.sizes), p.pick(list(NEUTRAL))
    gone = p.some_axes(rank, 1)[: p.pick((1, 1, 2, 3))]
    kept = [axis for axis in range(rank) if axis not in gone]
    sizes, array = [x.sizes[axis] for axis in kept], BINARY[name].reduce(x.array, tuple(gone))
    if p.random.random() < 0.2:
        start = p.argument(sizes)
        init, array = start.name, BINARY[name](array, start.array)
    else:
        init = p.filled(sizes, NEUTRAL[name])
    return p.generic(x.sizes, [(x, range(rank))], kept, f"%y = arith.{name} %x0, %out : f32", array, init=init), kept


def reduce(p, x):
    return reduced(p, x)[0] if x.sizes else None


def normalize(p, x):
    return combine(p, x, *reduced(p, x)) if x.sizes else None


def contract(p, x):
    if not x.sizes:
        return None
    rank, loops = len(x.sizes), (*x.sizes, Size(p.pick(SIZES)))
    inner, *batch = p.some_axes(rank, 1)[:2]
    axes = [*batch, *p.pick(([inner, rank], [rank, inner]))]
    kept = [axis for axis in range(rank + 1) if axis != inner]
    if x.array.size // loops[inner].count * loops[rank].count > MOST_ELEMENTS:
        return None
    weight = p.argument([loops[axis] for axis in axes], low=-1, high=2)
    left, right, out = ("".join(string.ascii_lowercase[n] for n in part) for part in (range(rank), axes, kept))
    array = np.einsum(f"{left},{right}->{out}", x.array, weight.array)
    init = p.filled([loops[axis] for axis in kept], 0.0)
    body = "%m = arith.mulf %x0, %x1 : f32\n%y = arith.addf %out, %m : f32"
    return p.generic(loops, [(x, range(rank)), (weight, axes)], kept, body, array, init=init)


def window(p, x):
    """A depthwise convolution along one axis, with its loops in any order."""
    axis, rank = p.static_axis(x), len(x.sizes)
    if axis is None or x.sizes[axis].count < 3:
        return None
    sizes = [Size(size.count - 2) if n == axis else size for n, size in enumerate(x.sizes)]
    loop_of, channels = p.some_axes(rank, rank), [n for n in range(rank) if n != axis][:1]
    weight = p.argument([*(sizes[n] for n in channels), Size(3)], low=-1, high=2)
    windows = np.lib.stride_tricks.sliding_window_view(x.array, 3, axis)
    array = (windows * spread(weight.array, [*channels, rank], rank + 1)).sum(-1)
    inputs = [
        (x, [(loop, rank) if n == axis else loop for n, loop in enumerate(loop_of)]),
        (weight, [*(loop_of[n] for n in channels), rank]),
    ]
    loops = [*(sizes[loop_of.index(loop)] for loop in range(rank)), Size(3)]
    body = "%m = arith.mulf %x0, %x1 : f32\n%y = arith.addf %out, %m : f32"
    return p.generic(loops, inputs, loop_of, body, array, init=p.filled(sizes, 0.0))


def mask(p, x):
    """Adds integers of another width, or booleans."""
    element, rank = p.pick(("i64", "i64", "i32", "i8", "i1", "f16")), len(x.sizes)
    axes = sorted(p.some_axes(rank))
    other = p.argument([x.sizes[axis] for axis in axes], element, *((0, 2) if element == "i1" else (-3, 4)))
    convert = {"i1": "uitofp", "f16": "extf"}.get(element, "sitofp")
    body = f"%f = arith.{convert} %x1 : {element} to f32\n%y = arith.addf %x0, %f : f32"
    array = x.array + spread(other.array, axes, rank)
    return p.generic(x.sizes, [(x, range(rank)), (other, axes)], range(rank), body, array)


def round_trip(p, x):
    """Through memory, in another type."""
    element, axes = p.pick(("i64", "i32", "i8", "i1")), range(len(x.sizes))
    if any(size.name for size in x.sizes) or (element == "i8" and np.abs(x.array).max() > 127):
        return None
    body, array = f"%y = arith.fptosi %x0 : f32 to {element}", x.array
    if element == "i1":
        body, array = "%z = arith.constant 0.0 : f32\n%y = arith.cmpf ogt, %x0, %z : f32", x.array > 0
    narrow = p.generic(x.sizes, [(x, axes)], axes, body, array, element)
    narrow.name = p.emit(f"util.optimization_barrier {narrow.name} : {narrow.type}")
    body = f"%y = arith.{'ui' if element == 'i1' else 'si'}tofp %x0 : {element} to f32"
    return p.generic(x.sizes, [(narrow, axes)], axes, body, array)


def gather(p, x):
    axis, rank = p.static_axis(x), len(x.sizes)
    if axis is None:
        return None
    places = p.argument([Size(p.pick(SIZES[:9]))], element := p.pick(("i64", "i32")), 0, x.sizes[axis].count)
    loops = [places.sizes[0] if n == axis else size for n, size in enumerate(x.sizes)]
    indices = [
        f"arith.index_cast %x0 : {element} to index" if n == axis else f"linalg.index {n} : index" for n in range(rank)
    ]
    body = "".join(f"%i{n} = {index}\n" for n, index in enumerate(indices))
    body += f"%y = tensor.extract {x.name}[{', '.join(f'%i{n}' for n in range(rank))}] : {x.type}"
    return p.generic(loops, [(places, [axis])], range(rank), body, x.array.take(places.array, axis))


def pad(p, x):
    if not x.sizes or any(size.name for size in x.sizes):
        return None
    low, high = p.random.integers(0, 3, (2, len(x.sizes))).tolist()
    array = np.pad(x.array, list(zip(low, high, strict=True)), constant_values=1)
    sizes, one = tuple(map(Size, array.shape)), p.emit("arith.constant 1.0 : f32")
    body = f"^bb0({', '.join(f'%i{n}: index' for n in range(len(sizes)))}): tensor.yield {one} : f32"
    text = f"tensor.pad {x.name} low{low} high{high} {{ {body} }} : {x.type} to {tensor_type(sizes)}"
    return Value(p.emit(text), sizes, array)


def join(p, x):
    if not x.sizes or any(size.name for size in x.sizes):
        return None
    axis = p.pick((len(x.sizes) - 1, int(p.random.integers(len(x.sizes)))))
    before, after = (
        p.argument([Size(int(p.random.integers(1, 7))) if n == axis else size for n, size in enumerate(x.sizes)])
        for _ in range(2)
    )
    array = np.concatenate([before.array, x.array, after.array], axis)
    sizes, (names, types) = (
        tuple(map(Size, array.shape)),
        (", ".join(getattr(value, part) for value in (before, x, after)) for part in ("name", "type")),
    )
    return Value(p.emit(f"tensor.concat dim({axis}) {names} : ({types}) -> {tensor_type(sizes)}"), sizes, array)


def cut(p, x):
    if not x.sizes or any(size.name for size in x.sizes):
        return None
    starts = [int(p.random.integers(0, (size.count + 1) // 2)) for size in x.sizes]
    strides = [p.pick((1, 1, 2)) for _ in starts]
    array = x.array[tuple(slice(start, None, stride) for start, stride in zip(starts, strides, strict=True))]
    sizes = tuple(map(Size, array.shape))
    text = f"tensor.extract_slice {x.name}{starts} {counts(sizes)} {strides} : {x.type} to {tensor_type(sizes)}"
    return Value(p.emit(text), sizes, array)


def scan(p, x):
    if not x.sizes:
        return None
    axis = int(p.random.integers(len(x.sizes)))
    rest = x.sizes[:axis] + x.sizes[axis + 1 :]
    outs, types = f"{p.empty(x.sizes)}, {p.filled(rest, 0.0)}", f"{x.type}, {tensor_type(rest)}"
    name = f"%s{len(p.lines)}"
    p.lines.append(
        f"{name}:2 = iree_linalg_ext.scan dimension({axis}) inclusive(true) ins({x.name} : {x.type}) "
        f"outs({outs} : {types}) {{\n^bb0(%l: f32, %r: f32):\n%y = arith.addf %l, %r : f32\n"
        f"iree_linalg_ext.yield %y : f32\n}} -> {types}"
    )
    return Value(f"{name}#0", x.sizes, x.array.cumsum(axis))


STEPS = (
    elementwise,
    transpose,
    reduce,
    normalize,
    normalize,
    contract,
    window,
    mask,
    round_trip,
    gather,
    pad,
    join,
    cut,
    scan,
)
