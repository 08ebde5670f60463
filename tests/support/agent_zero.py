"""Agent Zero's own renderer, in this process."""

import importlib
import os
import sys
from unittest import mock


def stock_files():
    """The module `helpers.files` of the checkout at A0_ROOT."""
    path = [os.environ["A0_ROOT"], *sys.path]
    with mock.patch.multiple(sys, path=path, dont_write_bytecode=True):
        return importlib.import_module("helpers.files")
