def pytest_ignore_collect(collection_path, config):
    """The catalog needs none of the unit tests' extra packages, so it does not import them."""
    first_word = config.getoption("markexpr").partition(" and ")[0].strip()
    if first_word in ("mocked", "physical", "mocked or physical", "physical or mocked"):
        return collection_path.name in ("unit", "core") or None
    return None
