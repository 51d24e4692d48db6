import functools
import shutil

import pytest
from building import TARGETS, Build


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    @functools.cache
    def build(target, kind="linux"):
        if missing := [tool for tool in TARGETS[target].tools if not shutil.which(tool)]:
            pytest.fail(f"{missing[0]} is not installed: ci/long installs it")
        return Build(tmp_path_factory.mktemp(f"{target}-{kind}"), target, kind)

    return build
