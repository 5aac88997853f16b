"""Top-K answers, judged so that ties never fail and one wrong pick always does."""

from .equal import assert_topk_equal
from .valid import assert_topk_valid

__all__ = ["assert_topk_equal", "assert_topk_valid"]
