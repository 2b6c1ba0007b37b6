"""What a fit learned, as it is applied and stored. Nothing here trains."""
