"""Questions about data and a model that only the images can answer: does it lean, and what to label next."""
