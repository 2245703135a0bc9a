import iree_graft as gr
from iree_graft import Tensor, f32

M, N, K = gr.dims("M N K")


@gr.pattern
def both_transposed(a: Tensor[f32, K, M], b: Tensor[f32, N, K]) -> Tensor[f32, M, N]:
    return a.T @ b.T


rule = both_transposed.replace_with(lambda a, b: (b @ a).T)
