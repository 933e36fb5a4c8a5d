"""Files on a local disk, in object storage or on a web server. This layer knows nothing of graphs."""

from kgdist.storage.folder import Folder, reading, resolve, scratch_folder, writing
from kgdist.storage.locations import Location, masked

__all__ = ["Folder", "Location", "masked", "reading", "resolve", "scratch_folder", "writing"]
