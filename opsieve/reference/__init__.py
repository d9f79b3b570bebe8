"""What is right: dtypes, cases, accuracy rules and the ops. Nothing here imports torch."""
