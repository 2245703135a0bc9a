"""Extend the IREE compiler with rewrite rules and kernels written in Python."""

from typing import TYPE_CHECKING

from iree_graft._lazy import export_lazily

if TYPE_CHECKING:
    from iree_graft import ops as ops
    from iree_graft import pdl as pdl
    from iree_graft._api import compile as compile
    from iree_graft._arrays import DeviceArray as DeviceArray
    from iree_graft._cli.main import plugin_path as plugin_path
    from iree_graft._constants import constant as constant
    from iree_graft._constants import constant_value as constant_value
    from iree_graft._constants import is_constant as is_constant
    from iree_graft._devices import DeviceInfo as DeviceInfo
    from iree_graft._devices import devices as devices
    from iree_graft._dims import cdiv as cdiv
    from iree_graft._dims import dims as dims
    from iree_graft._epilogue import Epilogue as Epilogue
    from iree_graft._kernel import Kernel as Kernel
    from iree_graft._kernel import kernel as kernel
    from iree_graft._measure.bench import bench as bench
    from iree_graft._measure.profile import profile as profile
    from iree_graft._measure.timing import in_turns as in_turns
    from iree_graft._measure.tune import tune as tune
    from iree_graft._module import Module as Module
    from iree_graft._module import empty as empty
    from iree_graft._module import load as load
    from iree_graft._operands import shape_of as shape_of
    from iree_graft._outside.c_kernel import c_kernel as c_kernel
    from iree_graft._outside.host_kernel import host_kernel as host_kernel
    from iree_graft._outside.shader import shader as shader
    from iree_graft._pattern.declaration import Pattern as Pattern
    from iree_graft._pattern.declaration import pattern as pattern
    from iree_graft._placement import by_target as by_target
    from iree_graft._report import Report as Report
    from iree_graft._rewriter import Rewriter as Rewriter
    from iree_graft._rules import Rule as Rule
    from iree_graft._rules import ir_pass as ir_pass
    from iree_graft._rules import pipeline as pipeline
    from iree_graft._rules import rewrite as rewrite
    from iree_graft._signature import Constant as Constant
    from iree_graft._signature import InOut as InOut
    from iree_graft._signature import Out as Out
    from iree_graft._signature import Strided as Strided
    from iree_graft._signature import Tensor as Tensor
    from iree_graft._target import Target as Target
    from iree_graft._tunable import Tuning as Tuning
    from iree_graft._tunable import choose as choose
    from iree_graft._tunable import tunable as tunable
    from iree_graft._types import DType as DType
    from iree_graft._types import bf16 as bf16
    from iree_graft._types import boolean as boolean
    from iree_graft._types import dtype_of as dtype_of
    from iree_graft._types import f16 as f16
    from iree_graft._types import f32 as f32
    from iree_graft._types import f64 as f64
    from iree_graft._types import i8 as i8
    from iree_graft._types import i16 as i16
    from iree_graft._types import i32 as i32
    from iree_graft._types import i64 as i64
    from iree_graft._types import index as index
    from iree_graft._types import u8 as u8
    from iree_graft._types import u16 as u16
    from iree_graft._types import u32 as u32
    from iree_graft._types import u64 as u64
    from iree_graft._verify.api import verify as verify
    from iree_graft.errors import CompileError as CompileError
    from iree_graft.errors import DeviceError as DeviceError
    from iree_graft.errors import GraftError as GraftError
    from iree_graft.errors import KernelError as KernelError
    from iree_graft.errors import RuleError as RuleError
    from iree_graft.errors import SignatureError as SignatureError
    from iree_graft.errors import UsageError as UsageError
    from iree_graft.errors import VerifyError as VerifyError

# Names load on first use: the plugin flag pays for every import, and `load` needs no compiler.
_HOMES = {
    "_api": "compile",
    "_arrays": "DeviceArray",
    "_cli.main": "plugin_path",
    "_constants": "constant constant_value is_constant",
    "_devices": "DeviceInfo devices",
    "_dims": "cdiv dims",
    "_operands": "shape_of",
    "_epilogue": "Epilogue",
    "_kernel": "Kernel kernel",
    "_module": "Module empty load",
    "_outside.c_kernel": "c_kernel",
    "_outside.host_kernel": "host_kernel",
    "_outside.shader": "shader",
    "_pattern.declaration": "Pattern pattern",
    "_placement": "by_target",
    "_report": "Report",
    "_rewriter": "Rewriter",
    "_rules": "Rule ir_pass pipeline rewrite",
    "_signature": "Constant InOut Out Strided Tensor",
    "_tunable": "Tuning choose tunable",
    "_verify.api": "verify",
    "_measure.bench": "bench",
    "_measure.profile": "profile",
    "_measure.tune": "tune",
    "_measure.timing": "in_turns",
    "_target": "Target",
    "_types": "DType dtype_of f16 bf16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64 boolean index",
    "errors": "CompileError DeviceError GraftError KernelError RuleError SignatureError UsageError VerifyError",
}
export_lazily(globals(), _HOMES, packages=["ops", "pdl"])
