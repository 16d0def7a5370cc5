"""`export`: scalars as CSV or JSON Lines."""
