"""Plain data and enums that every other package shares. It imports nothing of ours."""
