"""The installed command."""

import shutil
import sysconfig

MCPWATCH = shutil.which("mcpwatch", path=sysconfig.get_path("scripts"))
