"""The version, which setup.cfg reads too. A checkout that is not installed has no metadata to ask."""

VERSION = "0.5.0"
