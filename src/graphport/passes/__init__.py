"""The rules and passes, by subject, and the pipeline that runs them."""
