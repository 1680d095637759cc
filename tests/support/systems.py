"""Marks for the tests that some systems cannot run."""

import ctypes
import shutil
import sys

import pytest

IS_WINDOWS = sys.platform == "win32"
IS_WINE = IS_WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")


def not_under_wine(reason):
    return pytest.mark.skipif(IS_WINE, reason=f"Wine {reason}")


needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
trusts_a_private_ca = not_under_wine("refuses the call by which Windows trusts an extra CA")
