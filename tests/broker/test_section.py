import pytest
from brokers import write_certificate

from tmsrd.config import load_config
from tmsrd.errors import ConfigError

PLAIN, TLS = "url: 'mqtt://broker.example.net'", "url: 'mqtts://broker.example.net'"
BAD_SECTIONS = {
    "no scheme": ("url: broker.example.net", r"url: must be mqtts://HOST"),
    "other scheme": ("url: 'https://broker.example.net'", r"url: must be mqtts://HOST"),
    "bad port": ("url: 'mqtt://broker.example.net:99999'", r"url: must be mqtts://HOST"),
    "bad host": ("url: 'mqtt://broker..net'", r"url: must be mqtts://HOST"),
    "password in the URL": ("url: 'mqtt://noc:horse@broker.example.net'", "Give them as `username`"),
    "password alone": (f"{PLAIN}, password: horse", "password: needs a `username`"),
    "endless password": (f"{PLAIN}, username: noc, password: {'horse' * 14000}", "password: is longer than"),
    "CA without TLS": (f"{PLAIN}, ca_file: ca.pem", "ca_file: has no effect"),
    "certificate without TLS": (f"{PLAIN}, cert_file: ca.pem", "cert_file: has no effect"),
    "CA missing": (f"{TLS}, ca_file: none.pem", "ca_file: .*No such file"),
    "CA not PEM": (f"{TLS}, ca_file: tmsrd.yaml", "ca_file: .*no certificate"),
    "key alone": (f"{TLS}, key_file: ca.key", "key_file: needs a `cert_file`"),
    "key missing": (f"{TLS}, cert_file: ca.pem, key_file: none.key", "key_file: .*No such file"),
    "certificate alone": (f"{TLS}, cert_file: ca.pem", "cert_file: .*key in the same file"),
    "another certificate's key": (f"{TLS}, cert_file: locked.pem, key_file: ca.key", "belong together"),
    "locked key": (f"{TLS}, cert_file: locked.pem, key_file: locked.key", "needs its `key_password`"),
    "wrong key password": (f"{TLS}, cert_file: locked.pem, key_file: locked.key, key_password: horse", "key_password"),
    "unknown version": (f"{PLAIN}, version: 3.1", "version: .*3.1.1"),
    "tiny parts": (f"{PLAIN}, max_part_bytes: 10", "8000, not 10"),
}


def load(folder, section):
    write_certificate(folder, "locked", write_certificate(folder, "ca"), key_password="sesame")
    path = folder / "tmsrd.yaml"
    path.write_text(f"interval: 5m\nnetwork: {{nodes: {{a: , b: }}}}\nplugins:\n  mqtt: {{{section}}}\n")
    return load_config(path)


@pytest.mark.parametrize("case", BAD_SECTIONS)
def test_a_bad_section_is_explained(case, tmp_path):
    section, message = BAD_SECTIONS[case]
    with pytest.raises(ConfigError, match=rf"tmsrd.yaml:4: plugins.mqtt.*{message}") as caught:
        load(tmp_path, section)
    assert "horse" not in str(caught.value)


@pytest.mark.parametrize("version", ["5", "'5'", "3.1.1", "auto"])
def test_versions_and_a_locked_key_load(version, tmp_path):
    section = f"{TLS}, version: {version}, cert_file: locked.pem, key_file: locked.key, key_password: sesame"
    assert "mqtt" in load(tmp_path, section).plugins
