"""A user's data, in whatever form it comes, as batches of tensors."""
