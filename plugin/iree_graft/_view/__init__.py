"""One view of tensor programs: each element as a scalar expression of other tensors' elements.

`program` reads IR into it and `lowering` reads `ops` expressions, so that the two can be compared.
"""
