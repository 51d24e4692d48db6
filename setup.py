"""Builds the C core. It uses no Python API, so one wheel serves every Python on a platform."""

import runpy
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

recipe = runpy.run_path("largetensor/memory/native/build.py")


class BuildCore(build_ext):
    def get_ext_filename(self, fullname):
        return str(Path(*fullname.split(".")).with_name(recipe["library_name"]()))

    def build_extension(self, ext):
        recipe["compile_library"](Path(self.get_ext_fullpath(ext.name)))


class AnyPythonWheel(bdist_wheel):
    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[Extension("largetensor.memory.native.core", sources=[])],
    cmdclass={"build_ext": BuildCore, "bdist_wheel": AnyPythonWheel},
)
