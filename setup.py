"""Package discovery. MANIFEST.in names the data files, and everything else is in pyproject.toml."""

from setuptools import find_namespace_packages, setup

setup(
    # kernels/ is a source root, not a package: a package named `kernels` would hide Hugging Face's.
    package_dir={"hpcxai": "hpcxai", "hpcxai_kernels": "kernels/hpcxai_kernels"},
    # Folders of data files, such as templates/, count as packages too.
    packages=[
        package
        for root in (".", "kernels")
        for package in find_namespace_packages(
            root, include=["hpcxai", "hpcxai.*", "hpcxai_kernels"], exclude=["*.__pycache__"]
        )
    ],
)
