"""A long wait says once what it is for. The tests of keys, caps and streams check their own waits."""

from drmaa2py._site.this_host import ThisHost


def test_a_slow_command_is_named_once_however_often_it_is_run(monkeypatch, warnings):
    monkeypatch.setattr("drmaa2py._site.processes._LONG_SECONDS", 0)
    monkeypatch.setattr("drmaa2py._site.processes._long_waits", set())
    for _ in range(2):
        assert ThisHost().run(["sleep", "1.5"]).status == 0
    assert [each for each in warnings() if "sleep" in each] == ["waiting for sleep, for up to 120 seconds"]
