import runpy

from setuptools import setup

setup(**runpy.run_path("runtime/engine_build.py")["engine_options"]("runtime/cfrf_runtime"))
