import runpy

from setuptools import setup

setup(**runpy.run_path("engine_build.py")["engine_options"]("cfrf_runtime"))
