"""`assert_aggregate_close`: limits derived from the dtype, the size and the data's own scale."""
