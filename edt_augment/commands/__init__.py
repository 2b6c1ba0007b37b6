"""The command-line programs. They import torch only once their options are parsed, to keep --help quick."""
