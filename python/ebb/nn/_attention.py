"""The steps of multi-head attention, which the layer and the function share."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ebb import _ebb
from ebb._devices import beside
from ebb._ebb import Tensor
from ebb._types import Error, bool_, dtype

Mask = Tensor | None


def _may_equal(first: Sequence[int], second: Sequence[int]) -> bool:
    """A size that a trace leaves open may equal any other."""
    return len(first) == len(second) and all(
        type(a) is not int or type(b) is not int or a == b for a, b in zip(first, second, strict=True)
    )


def additive(mask: Tensor, dtype: dtype) -> Tensor:
    if mask.is_floating_point():
        return mask.to(dtype)
    if mask.dtype is not bool_:
        raise Error(f"MultiheadAttention: expected a boolean or floating mask, found {mask.dtype}")
    return _ebb.where(mask, _ebb.full((), -math.inf, dtype), _ebb.full((), 0, dtype))


def _merged_mask(q: Tensor, keys: int, mask: Mask, padding: Mask, is_causal: bool, batched: bool) -> Mask:
    """One mask to add to scores of shape [batch, heads, queries, keys]."""
    batch, heads, queries, _ = q.shape
    if mask is None and is_causal:
        with beside(q):
            mask = _ebb.arange(0, keys) > _ebb.arange(0, queries).unsqueeze(1)
    if mask is not None:
        shapes = [queries, keys], [batch * heads, queries, keys]
        if not any(_may_equal(mask.shape, shape) for shape in shapes):
            raise Error(
                f"MultiheadAttention: expected an attn_mask of shape {shapes[0]} or {shapes[1]}, "
                f"found {list(mask.shape)}"
            )
        mask = additive(mask.reshape(batch, heads, queries, keys) if mask.ndim == 3 else mask, q.dtype)
    if padding is None:
        return mask
    if not _may_equal(padding.shape, shape := [batch, keys] if batched else [keys]):
        raise Error(
            f"MultiheadAttention: expected a key_padding_mask of shape {shape}, found {list(padding.shape)}"
        )
    padding = additive(padding.reshape(batch, 1, 1, keys), q.dtype)
    return padding if mask is None else mask + padding


def project_heads(
    inputs: tuple[Tensor, Tensor, Tensor],
    weight: Tensor | Sequence[Tensor | None],
    bias: Tensor | None,
    heads: int,
    batch_first: bool,
) -> list[Tensor]:
    """Queries, keys and values as [batch, heads, length, size]. `weight` is three matrices, or one stack."""
    query, key, value = inputs
    batched = query.ndim == 3
    axis = 0 if batch_first else 1
    if not (
        query.ndim == key.ndim in (2, 3)
        and _may_equal(key.shape[:-1], value.shape[:-1])
        and (not batched or _may_equal([query.size(axis)], [key.size(axis)]))
    ):
        shapes = "query {}, key {} and value {}".format(*(list(x.shape) for x in inputs))
        raise Error(f"MultiheadAttention: {shapes} are not sequences of one batch")
    parts: Sequence[Tensor]
    if isinstance(weight, Tensor) and query is key is value:
        parts = _ebb.linear(query, weight, bias).chunk(3, -1)
    else:
        weights = weight.chunk(3) if isinstance(weight, Tensor) else weight
        parts = list(map(_ebb.linear, inputs, weights, [None] * 3 if bias is None else bias.chunk(3)))  # type: ignore[arg-type]
    order = (0, 2, 1, 3) if batch_first and batched else (1, 2, 0, 3)
    return [
        x.reshape(x.size(0), x.size(1) if batched else 1, heads, x.size(-1) // heads).permute(order)
        for x in parts
    ]


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    extra: tuple[Tensor | None, Tensor | None, bool],
    masks: tuple[Mask, Mask, bool],
    dropout: float,
    need_weights: bool,
    batched: bool,
) -> tuple[Tensor, Tensor | None]:
    """The mixed values as [batch, heads, queries, size], and each head's weights if they are needed.

    `extra` is `bias_k`, `bias_v` and `add_zero_attn`; `masks` is `attn_mask`, `key_padding_mask` and
    `is_causal`.
    """
    causal_alone = masks[2] and masks[1] is None and not need_weights
    mask = None if causal_alone else _merged_mask(q, k.size(2), *masks, batched)
    bias_k, bias_v, add_zero = extra
    position = (k.size(0), k.size(1), 1, k.size(3))
    appended = [(bias_k, bias_v)] if bias_k is not None and bias_v is not None else []
    if add_zero:
        appended += [(k.new_zeros(k.size(1) * k.size(3)),) * 2]
    for pair in appended:  # One more position, which no mask hides.
        k, v = (
            _ebb.cat([x, more.to(x.dtype).reshape(k.size(1), 1, -1).expand(position)], 2)
            for x, more in zip((k, v), pair, strict=True)
        )
        mask = None if mask is None else _ebb.pad(mask, (0, 1))
    if not need_weights:
        return _ebb.scaled_dot_product_attention(q, k, v, mask, dropout, causal_alone), None
    scores = (q / math.sqrt(q.size(3))) @ k.transpose(2, 3)
    weights = _ebb.dropout(_ebb.softmax(scores if mask is None else scores + mask, -1), dropout, True)
    return weights @ v, weights if batched else weights.squeeze(0)


def join_heads(mixed: Tensor, batched: bool, batch_first: bool) -> Tensor:
    joined = mixed.permute((0, 2, 1, 3) if batch_first else (2, 0, 1, 3)).flatten(2)
    return joined if batched else joined.squeeze(0 if batch_first else 1)


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Mask = None,
    need_weights: bool = True,
    attn_mask: Mask = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    if query.size(-1) != embed_dim_to_check:
        raise Error(f"MultiheadAttention: expected {embed_dim_to_check} features, found {query.size(-1)}")
    separate = (q_proj_weight, k_proj_weight, v_proj_weight)
    weight = separate if use_separate_proj_weight or in_proj_weight is None else in_proj_weight
    q, *projected = project_heads((query, key, value), weight, in_proj_bias, num_heads, False)
    k, v = (
        x if static is None else static.unflatten(0, (-1, num_heads))
        for x, static in zip(projected, (static_k, static_v), strict=True)
    )
    mixed, weights = attend(
        q,
        k,
        v,
        extra=(bias_k, bias_v, add_zero_attn),
        masks=(attn_mask, key_padding_mask, is_causal),
        dropout=dropout_p if training else 0.0,
        need_weights=need_weights,
        batched=query.ndim == 3,
    )
    output = _ebb.linear(join_heads(mixed, query.ndim == 3, False), out_proj_weight, out_proj_bias)
    return output, weights.mean(-3) if weights is not None and average_attn_weights else weights
