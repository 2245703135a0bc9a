"""Sort keys: signed integers whose ascending order is the order wanted. NaN is larger than any number."""

from dataclasses import dataclass
from typing import Any

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import i32, i64


def key_type(dtype: gr.DType) -> Any:
    return i64 if dtype.bits == 64 else i32


def largest_key(dtype: gr.DType) -> int:
    return (1 << key_type(dtype).bits - 1) - 1


@dataclass(frozen=True)
class Order:
    """With `indexed`, an item is a key and a position, which breaks ties; without, just a key."""

    descending: bool
    indexed: bool

    def encode(self, value: Any) -> Any:
        dtype, top = value.dtype, largest_key(value.dtype)
        key = gl.bitcast(gl.cast(value, dtype.carrier), key_type(dtype))
        if dtype.is_float:
            size, sign = key & top, key >> key.dtype.bits - 1
            # Where positions break ties, -0 must tie with +0.
            key = gl.where(size > _infinity(dtype), top, (size ^ sign) - sign if self.indexed else size ^ sign)
        elif not dtype.is_signed:
            key ^= ~top
        return ~key if self.descending else key

    def decode(self, key: Any, dtype: gr.DType) -> Any:
        top = largest_key(dtype)
        key = ~key if self.descending else key
        if dtype.is_float:
            sign = key >> key.dtype.bits - 1
            key = (key + sign if self.indexed else key) ^ sign & top
        elif not dtype.is_signed:
            key ^= ~top
        return gl.bitcast(key, dtype.carrier)


def _infinity(dtype: gr.DType) -> int:
    return 0x7FF << 52 if dtype.bits == 64 else 0xFF << 23
