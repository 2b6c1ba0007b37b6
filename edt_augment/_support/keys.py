"""The keys under which a dict holds its image and its label, be it a Dataset's item or a batch."""

# The form that a model takes comes first, and the form that a dataset stores comes last.
IMAGE_KEYS = ("pixel_values", "images", "img", "image")
LABEL_KEYS = ("labels", "label", "target", "targets")
