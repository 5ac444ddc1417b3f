import sys

# transformers would import this repository's datasets/ directory as the library of that name.
sys.modules.setdefault("datasets", None)
