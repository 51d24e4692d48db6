"""Builds the C core. It uses no Python API, so one wheel serves every Python on a platform."""

import runpy
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

recipe = runpy.run_path("largetensor/memory/native/build.py")


class BuildCore(build_ext):
    def get_ext_filename(self, fullname):
        *package, kind = fullname.split(".")
        return str(Path(*package, recipe["library_name"](kind)))

    def build_extension(self, ext):
        try:
            recipe["compile_library"](
                ext.name.split(".")[-1], Path(self.get_ext_fullpath(ext.name))
            )
        except recipe["BuildError"] as error:
            raise CompileError(str(error)) from None


class AnyPythonWheel(bdist_wheel):
    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


setup(
    # Optional: without a core the physical tier still works, and the next run tries to build one.
    ext_modules=[
        Extension(f"largetensor.memory.native.{kind}", sources=[], optional=True)
        for kind in recipe["kinds_here"]()
    ],
    cmdclass={"build_ext": BuildCore, "bdist_wheel": AnyPythonWheel},
)
