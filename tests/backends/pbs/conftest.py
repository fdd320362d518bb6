import pytest


@pytest.fixture
def brisk_polls(isolated_settings, monkeypatch, tmp_path):
    monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "1")
    monkeypatch.chdir(tmp_path)
