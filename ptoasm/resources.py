"""The only way to reach grammar/ and programs/."""

from pathlib import Path


def data_dir(name: str) -> Path:
    """A wheel holds the folder inside the package; a checkout holds it beside the package."""
    inside = Path(__file__).resolve().with_name(name)
    return inside if inside.is_dir() else inside.parents[1] / name
