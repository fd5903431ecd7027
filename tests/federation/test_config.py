import stat
import sys

import pytest
import yaml
from click.testing import CliRunner
from federated_peers import KEYS, PEERS

from tmsrd.cli import main
from tmsrd.federation.keys import public_word

pytest.importorskip("flwr")


def check(folder, key=KEYS["b"], use="auto", **settings):
    (folder / "federation.key").write_bytes(key.encode())
    federation = {
        "name": "n",
        "key": {"file": "federation.key"},
        "peers": PEERS,
        "broker": {"url": "mqtts://127.0.0.1"},
    }
    config = {"interval": "5m", "network": {"nodes": {"x": None, "y": None}}, "estimator": {"use": use}}
    (folder / "c.yaml").write_text(yaml.safe_dump(config | {"federation": federation | settings}))
    return CliRunner().invoke(main, ["check", "-c", str(folder / "c.yaml")])


@pytest.mark.parametrize("key", [KEYS["b"], "\ufeff" + KEYS["b"].replace("\n", "\r\n")], ids=["plain", "from Windows"])
def test_a_daemon_knows_itself_by_its_key(tmp_path, key):
    assert "as b among 3 peers" in check(tmp_path, key).output


FAULTS = {
    "its own key is not listed": ({"key": KEYS["stranger"]}, f"whose public key is {public_word(KEYS['stranger'])}"),
    "the public key in the key's file": ({"key": PEERS["b"]}, "Make one with `tmsrd keygen`"),
    "a private key among the peers": ({"peers": PEERS | {"a": KEYS["a"]}}, "is not a public key"),
    "a key cut short": ({"peers": PEERS | {"a": PEERS["a"][:-4]}}, "is not a public key"),
    "one key twice": ({"peers": PEERS | {"c": PEERS["a"]}}, "has the same key as a"),
    "a name that is a wildcard": ({"name": "a/#"}, "1 to 64 ASCII letters"),
    "a quorum out of reach": ({"quorum": 4}, "more than the 3 peers"),
    "noise with no clipping": ({"noise_multiplier": 0.1}, "needs a `clip_norm`"),
    "an option of another rule": ({"trim": 0.1}, "only with `aggregate: trimmed-mean`"),
    "an estimator with no weights": ({"use": "shares"}, "`estimator.use: shares` never runs"),
}


@pytest.mark.parametrize(("settings", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_and_no_private_key_is_shown(tmp_path, settings, message):
    result = check(tmp_path, **settings)
    assert (result.exit_code, message in result.output) == (78, True), result.output
    assert not any(key.splitlines()[1] in result.output for key in KEYS.values())


def test_without_flower_the_config_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "flwr", None)
    result = check(tmp_path)
    assert (result.exit_code, "its `federation` extra" in result.output) == (78, True)


def test_keygen_writes_a_private_file_and_never_replaces_one(tmp_path):
    path = tmp_path / "k"
    for _ in range(2):
        result = CliRunner().invoke(main, ["keygen", "-o", str(path)])
        key = path.read_text()
        assert result.output.splitlines()[-1] == public_word(key)
        assert key.splitlines()[1] not in result.output
    assert ("is kept" in result.output, stat.S_IMODE(path.stat().st_mode)) == (True, 0o600)
    path.write_bytes(b"\xffnotes")
    result = CliRunner().invoke(main, ["keygen", "-o", str(path)])
    assert (result.exit_code, "not a federation key" in result.output, path.read_bytes()) == (1, True, b"\xffnotes")
