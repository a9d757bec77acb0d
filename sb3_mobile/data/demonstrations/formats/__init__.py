"""Files, directories and library objects, as tables of named columns. No file's code is ever run."""

from sb3_mobile.data.demonstrations.formats.limit import SizeLimit
from sb3_mobile.data.demonstrations.formats.objects import convert_object
from sb3_mobile.data.demonstrations.formats.paths import open_path

__all__ = ["SizeLimit", "convert_object", "open_path"]
