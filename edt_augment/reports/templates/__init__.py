"""The pages' jinja2 templates, style sheet and script."""
