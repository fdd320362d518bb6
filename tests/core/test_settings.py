import pytest

import drmaa2py as drmaa2
from drmaa2py import InvalidArgumentException, JobTemplate, Settings
from drmaa2py._site import config
from drmaa2py._site.config import load_config
from drmaa2py._site.settings import Resolved, resolve


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def write(text, encoding="utf-8"):
        (tmp_path / "config.toml").write_bytes(text.encode(encoding))
        monkeypatch.setenv("DRMAA2PY_CONFIG", str(tmp_path / "config.toml"))

    return write


def test_defaults(monkeypatch, tmp_path):
    monkeypatch.delenv("DRMAA2PY_STATE_DIR")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert resolve(None, load_config()) == Resolved(
        state_dir=f"{tmp_path}/drmaa2py",
        job_dir=None,
        poll_interval=30,
        command_timeout=120,
        grace_period=120,
    )


def test_an_argument_beats_the_environment_which_beats_the_file(configure, monkeypatch):
    configure("poll_interval = 1\ncommand_timeout = 1\ngrace_period = '1m'")
    monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "2")
    monkeypatch.setenv("DRMAA2PY_COMMAND_TIMEOUT", "2")
    resolved = resolve(Settings(poll_interval=3), load_config())
    assert (resolved.poll_interval, resolved.command_timeout, resolved.grace_period) == (3, 2, 60)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("DRMAA2PY_GRACE_PERIOD", "soon")
    with pytest.raises(InvalidArgumentException, match="DRMAA2PY_GRACE_PERIOD: cannot read 'soon'"):
        drmaa2.get_job_session_names()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_named_contact_with_defaults_and_a_category(configure, tmp_path, encoding):
    configure(
        f"""contact = "box"
        [contacts.box]
        url = "local?slots=4"
        job_dir = "{tmp_path}/wörk"
        template = {{ job_environment = {{ A = "site", B = "site" }}, time_limit = "1h" }}
        [categories.wide]
        min_slots = 3
        """.replace("\n", "\r\n"),
        encoding,
    )
    template = JobTemplate(
        remote_command="sh",
        args=["-c", "echo $A $B $DRMAA2PY_SLOTS"],
        job_environment={"B": "mine"},
        job_category="wide",
        resource_limits={drmaa2.WALLCLOCK_TIME: 60},
    )
    with drmaa2.create_job_session() as session:
        assert (session.contact, session.job_categories) == ("box", ["wide"])
        job = session.run_job(template)
        assert job.wait_terminated(60).output_path.startswith(f"{tmp_path}/wörk/")
        assert (job.read_output(), job.job_template) == ("site mine 3\n", template)
        with pytest.raises(InvalidArgumentException, match=r"job_category: .* did you mean 'wide'"):
            session.run_job(template.replace(job_category="wid"))


def test_a_session_stays_with_its_scheduler_when_the_configuration_changes(configure):
    configure('[contacts.box]\nurl = "local"')
    drmaa2.create_job_session("s", "box").close()
    configure('[contacts.box]\nurl = "slurm"')
    with drmaa2.open_job_session("s") as session:
        assert session.drms_name == "local"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("contakt = 'a'", "config.toml: unknown key 'contakt'; did you mean 'contact'"),
        ("[contacts.a]\njobdir = '/x'", "contacts.a: unknown key 'jobdir'; did you mean 'job_dir'"),
        ("[categories.a]\ngpu = 1", "categories.a: .* did you mean 'gpus'"),
        ("[categories.a]\nmemory = '1G'", "categories.a: .* did you mean 'min_phys_memory'"),
        (
            "[contacts.a.template]\nqueue = 'q'",
            "config.toml: contacts.a: template: .* did you mean 'queue_name'",
        ),
        (
            "[categories.a.container]\nimag = 'x'",
            "categories.a: container: unknown key 'imag'; did you mean 'image'",
        ),
        ("[categories.a.container]\nruntime = 'x'", "categories.a: container: it needs the key 'image'"),
        ("\n\ncontact = ", "config.toml: line 3, at the end of the file"),
        ("\r\ncontact = big\r\n", "config.toml: line 2, column 11"),
        ("contacts = 3", "contacts: expected a mapping"),
        ("[contacts.a]\ncommands = { sbatch = [] }", "contacts.a: commands: a replacement cannot be empty"),
        ("poll_interval = 0", "config.toml: poll_interval: must be longer than zero"),
        ("poll_interval = 'x'", "poll_interval: cannot read"),
    ],
)
def test_a_bad_file_is_explained(configure, text, words):
    configure(text)
    with pytest.raises(InvalidArgumentException, match=words):
        drmaa2.create_job_session()


def test_another_encoding_is_refused_at_its_line(configure):
    configure("contact = 'a'\njob_dir = '/wörk'", "cp1252")
    with pytest.raises(InvalidArgumentException, match=r"config\.toml: line 2: this is not UTF-8"):
        drmaa2.create_job_session()


def test_the_users_file_replaces_the_systems_entries_by_name(tmp_path, monkeypatch, configure):
    (tmp_path / "system.toml").write_text(
        "contact = 'a'\npoll_interval = 5\n[contacts.a]\njob_dir = '/a'\n[contacts.b]\nurl = 'slurm'"
    )
    (tmp_path / "drmaa2py").mkdir()
    (tmp_path / "drmaa2py/config.toml").write_text("contact = 'b'\n[contacts.a]\nurl = 'local'")
    monkeypatch.setattr(config, "SYSTEM_FILE", str(tmp_path / "system.toml"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    both = load_config()
    assert (both.settings["contact"], resolve(None, both).poll_interval) == ("b", 5)
    assert {name: (each.url, each.job_dir) for name, each in both.contacts.items()} == {
        "a": ("local", None),
        "b": ("slurm", None),
    }
    configure("grace_period = 1")
    assert (list(load_config().settings), load_config().contacts) == (["grace_period"], {})


def test_site_options_may_be_any_toml_value(configure):
    configure("[contacts.a]\noptions = { slots = 3, elastic = true, submit_variables = ['A', 'B'] }")
    assert load_config().contacts["a"].options == {"slots": "3", "elastic": "true", "submit_variables": "A,B"}
