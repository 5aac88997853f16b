"""Top-K answers, judged so that ties never fail and one wrong pick always does."""
