"""Builds the shared library, and puts it into the wheel with its header."""

import os
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Library(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = Path(self.root).parents[1]
        self.prefix = tempfile.TemporaryDirectory()
        prefix = Path(self.prefix.name)
        command = [str(source / "scripts/install.sh"), str(prefix)]
        if archive := os.environ.get("KEEPFED_ARCHIVE"):
            command.append(archive)
        elif os.environ.get("KEEPFED_CORE_ONLY"):
            command.append("--core-only")
        subprocess.run(command, check=True, env=os.environ | {"DESTDIR": ""})

        files = [prefix / "lib/libkeepfed.so", prefix / "include/keepfed.h"]
        files += source.glob("LICENSE-*")
        build_data["force_include"].update({str(it): f"keepfed/{it.name}" for it in files})
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.prefix.cleanup()
