"""The pages' jinja2 templates and style sheets."""
